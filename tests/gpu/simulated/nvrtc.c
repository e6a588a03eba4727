/* NVRTC by g++. The "cubin" is the path of a shared object in the cache, beside its source. */
#include <dlfcn.h>
#include <glib/gstdio.h>
#include <nvrtc.h>
#include <string.h>

#include "tests/gpu/simulated/simulator.h"

__asm__(".pushsection .rodata\n"
        "builtins_text:\n"
        ".incbin \"tests/gpu/simulated/kernel-entry.h\"\n"
        ".incbin \"tests/gpu/simulated/builtins.cuh\"\n"
        ".byte 0\n"
        ".popsection");
extern __attribute__((visibility("hidden"))) const char builtins_text[];

/* A misaligned access traps, as it does on a card. */
#define COMPILER \
    "g++ -std=c++17 -O0 -pipe -w -shared -fPIC -fvisibility=hidden -nostdinc -nostdlib -fno-exceptions -fno-rtti " \
    "-fno-threadsafe-statics -fno-asynchronous-unwind-tables -fno-math-errno -fsanitize=alignment " \
    "-fsanitize-undefined-trap-on-error -Werror=return-type -I. -include builtins.cuh"

struct _nvrtcProgram {
    char *source, *object, *log;
    GStrv names, texts;
};

static GStrv copy_strings(const char *const *strings, int count) {
    GStrv copy = g_new0(char *, count + 1);
    for (int i = 0; i < count; i++)
        copy[i] = g_strdup(strings[i]);
    return copy;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *name, int numHeaders,
                               const char *const *headers, const char *const *includeNames) {
    *prog = g_new0(struct _nvrtcProgram, 1);
    (*prog)->source = g_strdup(src);
    (*prog)->names = copy_strings(includeNames, numHeaders);
    (*prog)->texts = copy_strings(headers, numHeaders);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog) {
    g_free((*prog)->source);
    g_free((*prog)->object);
    g_free((*prog)->log);
    g_strfreev((*prog)->names);
    g_strfreev((*prog)->texts);
    g_clear_pointer(prog, g_free);
    return NVRTC_SUCCESS;
}

/* Atomically, since processes share the cache. */
static void write_once(const char *directory, const char *name, const char *text) {
    g_autofree char *path = g_build_filename(directory, name, NULL);
    if (g_file_test(path, G_FILE_TEST_EXISTS))
        return;
    g_autofree char *parent = g_path_get_dirname(path);
    g_mkdir_with_parents(parent, 0777);
    REQUIRE(g_file_set_contents_full(path, text, -1, G_FILE_SET_CONTENTS_CONSISTENT | G_FILE_SET_CONTENTS_ONLY_EXISTING,
                                     0666, NULL),
            "cannot write %s", path);
}

/* A directory for each set of headers. */
static char *directory_for(nvrtcProgram program) {
    const char *cache = g_getenv("SIMULATED_GPU_CACHE");
    REQUIRE(cache, "SIMULATED_GPU_CACHE is not set");
    g_autoptr(GChecksum) sum = g_checksum_new(G_CHECKSUM_MD5);
    g_checksum_update(sum, (const guchar *)COMPILER, -1);
    g_checksum_update(sum, (const guchar *)builtins_text, -1);
    for (int i = 0; program->names[i]; i++) {
        g_checksum_update(sum, (const guchar *)program->names[i], -1);
        g_checksum_update(sum, (const guchar *)program->texts[i], -1);
    }
    g_autofree char *directory = g_build_filename(cache, g_checksum_get_string(sum), NULL);
    return g_canonicalize_filename(directory, NULL);
}

static bool compile_for_host(nvrtcProgram program, const char *directory, const char *hash) {
    write_once(directory, "builtins.cuh", builtins_text);
    for (int i = 0; program->names[i]; i++)
        write_once(directory, program->names[i], program->texts[i]);
    g_autofree char *source = g_strconcat(hash, ".cc", NULL);
    g_autofree char *text = g_strconcat(program->source, "\nSIMULATED_ENTRY\n", NULL);
    write_once(directory, source, text);

    g_autofree char *temporary = g_strdup_printf("%s.%08x", hash, g_random_int());
    g_autofree char *command = g_strdup_printf(COMPILER " %s -o %s", source, temporary);
    g_auto(GStrv) arguments = g_strsplit(command, " ", -1);
    g_autoptr(GError) error = NULL;
    int result;
    REQUIRE(
        g_spawn_sync(directory, arguments, NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, NULL, &program->log, &result, &error),
        "%s", error->message);
    g_autofree char *path = g_build_filename(directory, temporary, NULL);
    return result == 0 && g_rename(path, program->object) == 0;
}

static bool real_nvrtc_accepts(nvrtcProgram program, int n_options, const char *const *options) {
    void *library = dlopen("libnvrtc.so.13", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    REQUIRE(library, "%s", dlerror());
#define REAL(function) ((__typeof__(&function))dlsym(library, #function))
    nvrtcProgram real;
    REQUIRE(REAL(nvrtcCreateProgram)(&real, program->source, "kernel.cu", g_strv_length(program->names),
                                     (const char *const *)program->texts,
                                     (const char *const *)program->names) == NVRTC_SUCCESS,
            "NVRTC refuses the program");
    bool accepted = REAL(nvrtcCompileProgram)(real, n_options, options) == NVRTC_SUCCESS;
    size_t size = 1;
    REAL(nvrtcGetProgramLogSize)(real, &size);
    REAL(nvrtcGetProgramLog)(real, program->log = g_realloc(program->log, size));
    REAL(nvrtcDestroyProgram)(&real);
    dlclose(library);
    return accepted;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options) {
    g_autofree char *directory = directory_for(prog);
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_MD5, prog->source, -1);
    prog->object = g_strdup_printf("%s/%s.so", directory, hash);
    if (!g_file_test(prog->object, G_FILE_TEST_EXISTS) && !compile_for_host(prog, directory, hash))
        return NVRTC_ERROR_COMPILATION;

    g_autofree char *mark = g_strconcat(prog->object, ".nvrtc", NULL);
    if (g_getenv("SIMULATED_GPU_NVRTC") && !g_file_test(mark, G_FILE_TEST_EXISTS)) {
        if (!real_nvrtc_accepts(prog, numOptions, options))
            return NVRTC_ERROR_COMPILATION;
        write_once("/", mark, prog->log);
    }
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t *logSizeRet) {
    *logSizeRet = strlen(prog->log ?: "") + 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char *log) {
    g_stpcpy(log, prog->log ?: "");
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t *cubinSizeRet) {
    *cubinSizeRet = strlen(prog->object) + 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin) {
    g_stpcpy(cubin, prog->object);
    return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult result) {
    return result == NVRTC_SUCCESS ? "NVRTC_SUCCESS" : "NVRTC_ERROR_COMPILATION";
}
