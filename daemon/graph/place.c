/* Nodes that must share a device form a group: those joined by a ref or a resource handle, and those that the client
 * colocated. A group with a member that is already placed goes there; any other gets the first device that fits what
 * its members ask for, or that task's first GPU that does, if the group computes with floats and has kernels for one.
 */
#include "daemon/graph/passes.h"
#include "kernels/gpu/call.h"

/* The graph has not been checked for cycles yet. */
#define MAX_IDENTITY_HOPS 1000

typedef struct Group {
    struct Group *parent;
    const Device *device;
    const DeviceName *wanted; /* NULL if no member asks for anything. */
    const Node *state;        /* A member that makes a variable or another resource, if there is one. */
    bool has_floats, needs_host;
} Group;

typedef struct Placer {
    Graph *graph;
    const GPtrArray *devices;
    bool soft, any_gpu;
    Arena arena;
    Group *groups;
    GHashTable *parsed;   /* Requested device -> DeviceName */
    GHashTable *chosen;   /* DeviceName -> Device */
    GHashTable *siblings; /* Device -> the first of the other type in its task, or itself */
    Status *status;
} Placer;

static Group *group_of(Placer *placer, const Node *node) {
    Group *group = &placer->groups[node->id];
    for (; group->parent; group = group->parent)
        if (group->parent->parent)
            group->parent = group->parent->parent;
    return group;
}

static bool makes_state(const Node *node) {
    DType made = edge_type((Edge){(Node *)node, 0});
    return node->role == ROLE_KERNEL && node->n_data == 0 && (made == DT_RESOURCE || dtype_is_ref(made)) &&
           (node->def.op->flags & OP_STATEFUL);
}

static int start_group(Placer *placer, const Node *node) {
    Group *group = &placer->groups[node->id];
    group->state = makes_state(node) ? node : NULL;
    if ((group->device = node->device)) {
        group->wanted = &node->device->parts;
    } else if (*node->requested_device &&
               !(group->wanted = g_hash_table_lookup(placer->parsed, node->requested_device))) {
        DeviceName *name = arena_new(&placer->arena, DeviceName, 1, placer->status);
        if (!name || device_name_parse(node->requested_device, name, placer->status) < 0)
            return -1;
        g_hash_table_insert(placer->parsed, (char *)node->requested_device, name);
        group->wanted = name;
    }
    return 0;
}

/* Where the two disagree and `leader_wins`, the wish of `follower` is ignored. State is never moved that way: another
 * session would look for it where it was asked to be. */
static int join(Placer *placer, const Node *leader, const Node *follower, bool leader_wins) {
    Group *kept = group_of(placer, leader), *merged = group_of(placer, follower);
    if (kept == merged)
        return 0;
    bool disagree = kept->wanted && merged->wanted && !device_name_compatible(kept->wanted, merged->wanted);
    bool splits_state = disagree && leader_wins && kept->state && merged->state;
    if (splits_state && !follower->def.signature) /* An op that flowd does not know may be able to reach both. */
        return 0;
    if (splits_state || (disagree && !leader_wins && !placer->soft && !(kept->device && merged->device))) {
        g_autofree char *first = device_name_format(kept->wanted), *second = device_name_format(merged->wanted);
        return status_invalid(placer->status,
                              "Cannot colocate '%s' and '%s': one must be on '%s' and the other on '%s'",
                              (splits_state ? kept->state : leader)->def.name,
                              (splits_state ? merged->state : follower)->def.name, first, second);
    }
    if (kept->device && merged->device)
        return 0;
    /* The follower may already have joined a resource that has a wish of its own. */
    if (disagree && leader_wins && merged->state && !kept->device)
        kept->wanted = merged->wanted;
    kept->state = kept->state ?: merged->state;
    merged->parent = kept;
    if (merged->device || !kept->wanted) {
        kept->device = merged->device;
        kept->wanted = merged->wanted;
    } else if (!kept->device && merged->wanted && merged->wanted != kept->wanted &&
               device_name_compatible(kept->wanted, merged->wanted)) {
        DeviceName *both = arena_new(&placer->arena, DeviceName, 1, placer->status);
        if (!both)
            return -1;
        *both = *kept->wanted;
        device_name_complete(both, merged->wanted);
        kept->wanted = both;
    }
    return 0;
}

static bool is_identity_n(const Node *node) {
    return node->def.op && g_str_equal(node->def.op_name, "IdentityN");
}

static int join_state_users(Placer *placer, const Node *node) {
    /* These may be handed resources on many devices. The body of a function is placed when it is inlined. */
    if (node_has_body(node) || is_identity_n(node))
        return 0;
    for (int i = 0; i < node->n_data; i++) {
        if (!node_uses_state(node, i))
            continue;
        Edge edge = node->edges[i];
        for (size_t hops = 0; is_identity_n(edge.node) && edge.index < edge.node->n_data && hops < MAX_IDENTITY_HOPS;
             hops++)
            edge = edge.node->edges[edge.index];
        TRY(join(placer, edge.node, node, true));
    }
    return 0;
}

static int join_colocated(Placer *placer, const Node *node) {
    for (int i = 0; i < node->n_colocated; i++)
        TRY(join(placer, node->colocated[i], node, false));
    return 0;
}

static const Device *first_match(const Placer *placer, const DeviceName *wanted) {
    for (size_t i = 0; i < placer->devices->len; i++) {
        const Device *device = placer->devices->pdata[i];
        if (device_name_compatible(&device->parts, wanted))
            return device;
    }
    return NULL;
}

/* Calls and control flow can be anywhere. */
static int note_abilities(Placer *placer, const Node *node) {
    if (!placer->any_gpu)
        return 0;
    Group *group = group_of(placer, node);
    const OpNode *def = &node->def;
    /* Sessions share a variable by its device, so where it goes must not depend on how one of them uses it. */
    if (group->state && node != group->state)
        return 0;
    bool only_bookkeeping = def->signature && !(op_node_types(def) & ~TYPE(DT_INT32));
    group->needs_host |= !def->signature || (node->role == ROLE_KERNEL && !only_bookkeeping && !op_node_suits_gpu(def));
    /* The collectives of one group must share a device, whatever their types. */
    if (def->signature)
        group->has_floats |=
            (def->op && g_str_has_prefix(def->op->name, "Collective")) || node_has_body(node) ||
            (op_node_types(def) & TYPES_FLOAT) ||
            (node == group->state && attr_declared(def, "dtype") && dtype_in(attr_type(def, "dtype"), TYPES_FLOAT));
    return 0;
}

static const Device *sibling(const Placer *placer, const Device *device) {
    const Device *found = g_hash_table_lookup(placer->siblings, device);
    if (found)
        return found;
    DeviceName name = device->parts;
    g_strlcpy(name.type, device_is_gpu(device) ? "CPU" : "GPU", sizeof name.type);
    name.index = DEVICE_ANY;
    found = first_match(placer, &name) ?: device;
    g_hash_table_insert(placer->siblings, (void *)device, (void *)found);
    return found;
}

static const Device *by_abilities(const Placer *placer, const Node *node, const Group *group) {
    bool suits_gpu = group->has_floats && !group->needs_host;
    if (suits_gpu && !device_is_gpu(group->device) && (!group->wanted || !*group->wanted->type))
        return sibling(placer, group->device);
    /* A function's body inherits its caller's GPU. flowd would run such an op on the host, but another task may be
     * stock. */
    bool stateful = group->state || !node->def.op || (node->def.op->flags & OP_STATEFUL);
    if (!suits_gpu && node->inlined_from && !stateful && group->device->task != 0 && device_is_gpu(group->device))
        return sibling(placer, group->device);
    return group->device;
}

static int no_such_device(const Placer *placer, const DeviceName *wanted) {
    g_autofree char *text = device_name_format(wanted);
    g_autoptr(GString) available = g_string_new(NULL);
    Device *const *devices = (Device **)placer->devices->pdata;
    for (size_t i = 0; i < placer->devices->len && devices[i]; i++)
        g_string_append_printf(available, "%s%s", i ? ", " : "", devices[i]->name);
    return status_invalid(placer->status, "It was explicitly assigned to %s but available devices are [ %s ]", text,
                          available->str);
}

static bool reads_only_a_shape(const Node *node) {
    return node->n_data == 1 &&
           g_strv_contains((const char *const[]){"Shape", "Size", "Rank", NULL}, node->def.op_name);
}

static int choose(Placer *placer, const Node *node) {
    Group *group = group_of(placer, node);
    if (group->device)
        return 0;
    /* Sending a tensor to another task for the sake of its shape would be a waste. */
    const Device *input = reads_only_a_shape(node) ? group_of(placer, node->edges[0].node)->device : NULL;
    if (input && (!group->wanted || device_name_compatible(&input->parts, group->wanted)))
        group->device = input;
    else if (!group->wanted)
        group->device = placer->devices->pdata[0];
    else if (!(group->device =
                   g_hash_table_lookup(placer->chosen, group->wanted) ?: first_match(placer, group->wanted)) &&
             placer->soft) {
        DeviceName same_task = *group->wanted;
        same_task.type[0] = '\0';
        same_task.index = DEVICE_ANY;
        group->device = first_match(placer, &same_task);
    }
    if (!group->device)
        return no_such_device(placer, group->wanted);
    if (!input)
        g_hash_table_insert(placer->chosen, (void *)group->wanted, (void *)group->device);
    if (placer->any_gpu && group->device != input)
        group->device = by_abilities(placer, node, group);
    return 0;
}

static int run_phases(Placer *placer) {
    static int (*const phases[])(Placer *, const Node *) = {start_group, join_colocated, join_state_users,
                                                            note_abilities, choose};
    if (!(placer->groups = arena_new(&placer->arena, Group, placer->graph->nodes->len, placer->status)))
        return -1;
    for (size_t i = 0; i < G_N_ELEMENTS(phases); i++)
        GRAPH_FOREACH (node, placer->graph)
            if ((i == 0 || !node->device) && phases[i](placer, node) < 0) {
                status_prefix(placer->status, "Cannot assign a device for operation %s", node->def.name);
                return status_blame_node(placer->status, node->def.name);
            }
    GRAPH_FOREACH (node, placer->graph)
        node_set_device(node, group_of(placer, node)->device);
    return 0;
}

int graph_place(Graph *graph, const GPtrArray *devices, bool soft, Status *status) {
    g_autoptr(GHashTable) parsed = g_hash_table_new(g_str_hash, g_str_equal);
    g_autoptr(GHashTable) chosen = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) siblings = g_hash_table_new(NULL, NULL);
    Placer placer = {graph, devices, soft, .parsed = parsed, .chosen = chosen, .siblings = siblings, .status = status};
    for (size_t i = 0; i < devices->len; i++)
        placer.any_gpu |= device_is_gpu(devices->pdata[i]);
    int result = run_phases(&placer);
    arena_clear(&placer.arena);
    return result;
}
