#include <fnmatch.h>
#include <string.h>

#include "common/text.h"
#include "kernels/io/data-dirs.h"
#include "kernels/io/file-op.h"
#include "kernels/io/file.h"

#define WILDCARDS "*?[\\"

int file_op_failed(const Kernel *kernel, Status *status) {
    g_autofree char *message = text_escape(status->message);
    return status_set(status, status->code, "On %s: %s", kernel->device, message);
}

int file_op_cpu(Call *call) {
    const FileOp *op = call->kernel->op->variant;
    return op->run(call) == 0 ? 0 : file_op_failed(call->kernel, call->status);
}

const char *call_path(Call *call, int index) {
    if (call->in[index]->count == 1)
        return data_path_from_string(tensor_object(call->in[index], 0), call->status);
    call_invalid(call, "A file name must be a scalar, but has shape %s", SHAPE_TEXT(&call->in[index]->shape));
    return NULL;
}

static int read_file(Call *call) {
    const char *path = call_path(call, 0);
    String *contents;
    if (!path || !call_output(call, 0, SHAPE()) || !(contents = file_read_all(path, call->status)))
        return -1;
    tensor_set_object(call->out[0], 0, contents);
    return 0;
}

static int write_file(Call *call) {
    const char *path = call_path(call, 0);
    if (!path)
        return -1;
    TRY(tensor_check_rank(call->in[1], 0, "contents", call->status));
    const String *contents = tensor_object(call->in[1], 0);
    DRAFT(draft, call->status);
    TRY(draft_open(&draft, path));
    TRY(draft_write(&draft, string_data(contents), string_size(contents)));
    TRY(draft_sync(&draft));
    return draft_commit(&draft);
}

typedef struct Search {
    Call *call;
    Arena *arena;
    Buffer *found; /* Of char pointers. */
} Search;

static int search_directory(Search *search, const char *path, char **patterns);

/* `patterns` has one for each level below `start`. */
static int search_below(Search *search, const char *start, char **patterns) {
    /* A level without wildcards needs no listing, and so holds no descriptor. */
    g_autofree char *path = g_strdup(start);
    for (; *patterns && !strpbrk(*patterns, WILDCARDS); patterns++) {
        g_autofree char *parent = path;
        path = g_build_filename(parent, *patterns, NULL);
    }
    if (*patterns)
        return search_directory(search, path, patterns);
    if (!file_exists(path))
        return 0;
    char *copy = arena_printf(search->arena, search->call->status, "%s", path);
    buffer_append(search->found, &copy, sizeof copy);
    return !copy || search->found->failed ? -1 : 0;
}

/* What cannot or may not be listed has no matches. */
static int search_directory(Search *search, const char *path, char **patterns) {
    TRY(call_check_wanted(search->call));
    STATUS(failure);
    DIR *directory = directory_open(path, &failure);
    if (!directory && (failure.code == STATUS_RESOURCE_EXHAUSTED || failure.code == STATUS_DATA_LOSS))
        return status_copy(search->call->status, &failure);
    if (!directory)
        return 0;
    int result = 0;
    for (const struct dirent *entry; result == 0 && (entry = readdir(directory));) {
        bool is_dots = g_str_equal(entry->d_name, ".") || g_str_equal(entry->d_name, "..");
        if (!is_dots && fnmatch(*patterns, entry->d_name, 0) == 0) {
            g_autofree char *child = g_build_filename(path, entry->d_name, NULL);
            result = search_below(search, child, patterns + 1);
        }
    }
    closedir(directory);
    return result;
}

static int search_pattern(Search *search, const String *string) {
    const char *pattern = data_path_from_string(string, search->call->status);
    if (!pattern)
        return -1;
    size_t fixed = strcspn(pattern, WILDCARDS);
    while (pattern[fixed] && fixed > 0 && pattern[fixed - 1] != '/')
        fixed--;
    g_autofree char *start = fixed ? g_strndup(pattern, fixed) : g_strdup(".");
    g_autofree char *allowed = data_path_resolve(start, search->call->status);
    g_auto(GStrv) patterns = g_strsplit(pattern + fixed, "/", -1);
    return !allowed ? -1 : *pattern ? search_below(search, start, patterns) : 0;
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static int matching_files(Call *call) {
    if (call->in[0]->shape.rank > 1)
        return call_invalid(call, "The patterns must be a scalar or a vector, but have shape %s",
                            SHAPE_TEXT(&call->in[0]->shape));
    ARENA(arena);
    BUFFER(found, call->status);
    for (int64_t i = 0; i < call->in[0]->count; i++)
        TRY(search_pattern(&(Search){call, &arena, &found}, tensor_object(call->in[0], i)));
    char **paths = (char **)found.data;
    int64_t count = (int64_t)(found.size / sizeof *paths);
    if (!call_output(call, 0, SHAPE(count)))
        return -1;
    if (!paths)
        return 0;
    qsort(paths, count, sizeof *paths, compare_paths);
    for (int64_t i = 0; i < count; i++)
        TRY(tensor_set_string(call->out[0], i, paths[i], strlen(paths[i]), call->status));
    return 0;
}

OP_TABLE({"ReadFile", "filename: string -> contents: string", FILE_OP(read_file)},
         {"WriteFile", "filename: string, contents: string ->", FILE_OP(write_file)},
         {"MatchingFiles", "pattern: string -> filenames: string", FILE_OP(matching_files)}, );
