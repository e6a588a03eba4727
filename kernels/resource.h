/* State that outlives a step (variables, queues), the named containers that hold it, and the handles that name it. */
#pragma once

#include <sys/queue.h>

#include "kernels/kernel.h"

/* The shared_name by which clients ask for an anonymous resource. */
#define ANONYMOUS_NAME "cd2c89b7-88b7-44c8-ad83-06c2a9158347"

typedef struct Resource Resource;

typedef struct ResourceInfo {
    DType dtype; /* DT_INVALID if there is no single type and shape. */
    Shape shape;
    int64_t bytes;
    char state[96];
} ResourceInfo;

typedef struct ResourceKind {
    const char *name;
    size_t size; /* Of the struct that begins with the Resource. It starts zeroed. */
    /* Releases the contents and fails any waiters. It runs with the lock held, when the resource leaves its container
     * and again when it is freed; calls that still hold the resource may use it in between. */
    void (*clear)(Resource *resource);
    void (*finalize)(Resource *resource);                     /* Optional. */
    void (*describe)(Resource *resource, ResourceInfo *info); /* Runs with the lock held. */
} ResourceKind;

typedef struct ResourceName {
    char *device, *container, *name;
} ResourceName;

struct Resource {
    Object object;
    const ResourceKind *kind;
    ResourceName id;
    _Atomic(Containers *) home; /* NULL unless it is in a container. */
    Containers *maker;          /* Those of the step that made it, if it is anonymous. */
    LIST_ENTRY(Resource) anonymous_link;
    GRWLock lock;
};

/* Holds the resource's lock for writing until the end of the block. */
#define RESOURCE_LOCKED(resource) \
    G_GNUC_UNUSED g_autoptr(GRWLockWriterLocker) resource_locker = g_rw_lock_writer_locker_new(&(resource)->lock)

/* The element of a DT_RESOURCE tensor. It remembers what it resolved to, so a steady step looks nothing up. */
typedef struct Handle {
    Object object;
    ResourceName id; /* An empty container is the default one. */
    bool anonymous;  /* The resource is in no container, and goes with the last reference to the handle. */
    bool is_pattern; /* Its node asks for a new resource in each run; see handle_tensor_for_run(). */
    GMutex lock;
    Resource *resolved;
} Handle;

/* With `name` NULL the handle is anonymous. */
Handle *handle_new(const char *device, const char *container, const char *name);
/* A scalar DT_RESOURCE tensor for the node's `container` and `shared_name`. Without a shared name it is named after the
 * node, or is private: anonymous, and so gone with the kernel. */
Tensor *handle_tensor_for_node(const OpNode *node, bool private_by_default, Status *status);
/* A scalar with a new anonymous handle, named after the call's node. */
Tensor *handle_tensor_anonymous(const Call *call);
/* A new reference to that tensor, or a new handle if the node has the name by which eager clients ask for one. */
Tensor *handle_tensor_for_run(Tensor *of_node, Status *status);
/* Checks that a DT_RESOURCE tensor holds one handle. */
Handle *handle_from_tensor(const Tensor *tensor, Status *status);

/* Prepares a new resource before anyone else can see it. */
typedef int (*ResourceSetup)(Resource *resource, Call *call);

/* A new reference to the resource. One that does not exist is made with `setup`, or is NOT_FOUND if that is NULL. */
void *handle_resolve(Handle *handle, const ResourceKind *kind, ResourceSetup setup, Call *call);
/* The same for the handle in input `index`. */
void *call_resource(Call *call, int index, const ResourceKind *kind, ResourceSetup setup);
/* Makes output 0 the handle of a new anonymous resource, and returns a new reference to that. */
void *call_output_anonymous(Call *call, const ResourceKind *kind, ResourceSetup setup);
/* Clears an anonymous resource when the step ends. One that may hold its own handle would otherwise never be freed. */
void resource_end_with_step(Resource *resource, Call *call);
/* Removes the resource from its container and clears it. */
int handle_delete(Handle *handle, Call *call);

/* An Object. */
Containers *containers_new(const char *default_name);
/* A hold that keeps the pointer valid but not the contents alive, for what may itself be among the contents. */
Containers *containers_hold(Containers *containers);
void containers_let_go(Containers *containers);
const char *containers_default_name(const Containers *containers);
/* Drops everything in one container; "" is the default one. If that leaves all empty, and the caller has the only
 * reference, anonymous resources go too. */
void containers_reset(Containers *containers, const char *name);
/* References to all resources, sorted by container and name. */
GPtrArray *containers_list(Containers *containers);
/* For one that was found through a pointer without a reference. NULL if it is NULL or being freed. */
Resource *resource_ref_if_alive(Resource *resource);
void resource_describe(Resource *resource, ResourceInfo *info);
