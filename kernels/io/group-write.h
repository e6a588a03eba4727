/* TensorFlow's clients make a checkpoint directory with mode 0755 whatever their umask, and then ask a task to save
 * there. That mode also masks a default ACL, so a task under another user has to widen the directory itself. */
#pragma once

/* Lets this process's group write to a directory that is shared with it: set-group-ID, readable by the group and
 * writable by its owner. Does nothing without CAP_FOWNER, which flowd@.service grants. `fd` may be an O_PATH one. */
void directory_let_group_write(int fd);
