#include "kernels/io/group-write.h"

#include <fcntl.h>
#include <sys/acl.h>
#include <sys/stat.h>
#include <unistd.h>

/* The entry that the mode's group bits stand for. */
static acl_entry_t group_class_of(acl_t acl) {
    acl_entry_t entry, found = NULL;
    acl_tag_t tag;
    for (int which = ACL_FIRST_ENTRY; acl_get_entry(acl, which, &entry) > 0; which = ACL_NEXT_ENTRY)
        if (acl_get_tag_type(entry, &tag) == 0 && (tag == ACL_MASK || (tag == ACL_GROUP_OBJ && !found)))
            found = entry;
    return found;
}

/* chmod() would have to name the set-group-ID bit to keep it, which the sandbox forbids. */
static void add_write(int fd) {
    acl_t acl = acl_get_fd(fd);
    if (!acl)
        return;
    acl_entry_t entry = group_class_of(acl);
    acl_permset_t permissions;
    if (entry && acl_get_permset(entry, &permissions) == 0 && acl_add_perm(permissions, ACL_WRITE) == 0)
        acl_set_fd(fd, acl);
    acl_free(acl);
}

void directory_let_group_write(int fd) {
    const mode_t shared = S_ISGID | S_IWUSR | S_IRGRP | S_IXGRP;
    struct stat facts;
    if (fstat(fd, &facts) < 0 || (facts.st_mode & (shared | S_IWGRP)) != shared || facts.st_gid != getegid() ||
        facts.st_uid == geteuid() || faccessat(fd, ".", W_OK, AT_EACCESS) == 0)
        return;
    int readable = openat(fd, ".", O_RDONLY | O_CLOEXEC);
    if (readable < 0)
        return;
    add_write(readable);
    close(readable);
}
