/* Graphs write their patterns for RE2, whose syntax PCRE2 nearly contains. Unlike RE2 it backtracks, so each match has
 * a budget. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "kernels/io/file-op.h"
#include "kernels/strings/buffer.h"

#define MATCH_LIMIT 10000000
#define HEAP_LIMIT_KIB 65536
/* A rewrite can name the groups \0 to \9. */
#define GROUPS 10

G_DEFINE_AUTOPTR_CLEANUP_FUNC(pcre2_code, pcre2_code_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(pcre2_match_data, pcre2_match_data_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(pcre2_match_context, pcre2_match_context_free)

/* The static ops have the first two as attributes, and the others as inputs. */
typedef struct Regex {
    pcre2_code *code;
    String *rewrite;
    bool replaces, global;
} Regex;

static int pcre_failure(Status *status, StatusCode code, const char *what, int error) {
    PCRE2_UCHAR cause[128];
    pcre2_get_error_message(error, cause, sizeof cause);
    return status_set(status, code, "%s: %s", what, (char *)cause);
}

static int compile(const void *pattern, size_t size, bool whole, pcre2_code **ret, Status *status) {
    uint32_t options = PCRE2_UTF | PCRE2_MATCH_INVALID_UTF | PCRE2_DOLLAR_ENDONLY | PCRE2_NEVER_BACKSLASH_C |
                       (whole ? PCRE2_ANCHORED | PCRE2_ENDANCHORED : 0);
    int error;
    size_t offset;
    if (!(*ret = pcre2_compile(pattern ?: "", size, options, &error, &offset, NULL)))
        return pcre_failure(status, STATUS_INVALID_ARGUMENT, "Invalid pattern", error);
    uint32_t references;
    pcre2_pattern_info(*ret, PCRE2_INFO_BACKREFMAX, &references);
    if (references > 0)
        return status_invalid(status, "Invalid pattern: it refers back to a group");
    pcre2_jit_compile(*ret, PCRE2_JIT_COMPLETE);
    return 0;
}

static int regex_init(const OpNode *node, void *state, Status *status) {
    Regex *regex = state;
    regex->replaces = attr_declared(node, "replace_global");
    regex->global = regex->replaces && attr_bool(node, "replace_global");
    if (attr_declared(node, "rewrite")) {
        ProtobufCBinaryData rewrite = attr_find(node, "rewrite")->s;
        if (!(regex->rewrite = string_new(rewrite.data, rewrite.len, status)))
            return -1;
    }
    if (!attr_declared(node, "pattern"))
        return 0;
    ProtobufCBinaryData pattern = attr_find(node, "pattern")->s;
    return compile(pattern.data, pattern.len, !regex->replaces, &regex->code, status);
}

static void regex_destroy(void *state) {
    Regex *regex = state;
    pcre2_code_free(regex->code);
    object_unref(regex->rewrite);
}

typedef struct Matcher {
    Call *call;
    const pcre2_code *code;
    pcre2_match_context *limits;
    pcre2_match_data *data;
    const size_t *groups; /* Start and end of each. */
} Matcher;

/* 1 if there is a match at or after `start`. */
static int find(const Matcher *matcher, const String *subject, size_t start) {
    if (G_UNLIKELY(call_cancelled(matcher->call)))
        TRY(call_check_wanted(matcher->call));
    PCRE2_SPTR text = (PCRE2_SPTR)string_data(subject);
    int result = pcre2_match(matcher->code, text, string_size(subject), start, 0, matcher->data, matcher->limits);
    /* Compiled code has a small stack; the interpreter uses the heap. */
    if (result == PCRE2_ERROR_JIT_STACKLIMIT)
        result =
            pcre2_match(matcher->code, text, string_size(subject), start, PCRE2_NO_JIT, matcher->data, matcher->limits);
    if (result >= 0 || result == PCRE2_ERROR_NOMATCH)
        return result >= 0;
    return pcre_failure(matcher->call->status, STATUS_RESOURCE_EXHAUSTED, "The pattern backtracks too much", result);
}

static int append_rewrite(const Matcher *matcher, const String *subject, const String *rewrite, Buffer *out) {
    uint32_t captures;
    pcre2_pattern_info(matcher->code, PCRE2_INFO_CAPTURECOUNT, &captures);
    for (const char *in = string_data(rewrite), *end = in + string_size(rewrite); in < end; in++) {
        if (*in != '\\' || *++in == '\\') {
            buffer_append(out, in, 1);
            continue;
        }
        if (!g_ascii_isdigit(*in) || (uint32_t)(*in - '0') > captures)
            return status_invalid(out->status, "In a rewrite, \\ must be followed by \\ or the number of a group");
        const size_t *group = matcher->groups + 2 * (*in - '0');
        if (group[0] < group[1])
            buffer_append(out, string_data(subject) + group[0], group[1] - group[0]);
    }
    return out->failed ? -1 : 0;
}

static int replace(const Matcher *matcher, const String *subject, const String *rewrite, bool global, Buffer *out) {
    const char *text = string_data(subject);
    size_t size = string_size(subject), copied = 0, previous_end = SIZE_MAX;
    for (size_t start = 0; start <= size;) {
        int found = find(matcher, subject, start);
        TRY(found);
        if (!found)
            break;
        size_t begin = matcher->groups[0], end = matcher->groups[1];
        /* RE2 takes no empty match where the last one ended, and moves on by a character. */
        if (end == previous_end) {
            for (start++; start < size && (text[start] & 0xc0) == 0x80;)
                start++;
            continue;
        }
        buffer_append(out, text + copied, begin - copied);
        TRY(append_rewrite(matcher, subject, rewrite, out));
        start = copied = previous_end = end;
        if (!global)
            break;
    }
    buffer_append(out, text + copied, size - copied);
    return 0;
}

static int regex_cpu(Call *call) {
    const Regex *regex = call->state;
    for (int i = 1; i < call->n_in; i++)
        TRY(tensor_check_rank(call->in[i], 0, i == 1 ? "pattern" : "rewrite", call->status));
    g_autoptr(pcre2_code) own = NULL;
    if (!regex->code) {
        const String *pattern = tensor_object(call->in[1], 0);
        TRY(compile(string_data(pattern), string_size(pattern), !regex->replaces, &own, call->status));
    }
    const String *rewrite = call->n_in == 3 ? tensor_object(call->in[2], 0) : regex->rewrite;
    g_autoptr(pcre2_match_context) limits = pcre2_match_context_create(NULL);
    g_autoptr(pcre2_match_data) data = pcre2_match_data_create(GROUPS, NULL);
    if (!limits || !data)
        return status_set(call->status, STATUS_RESOURCE_EXHAUSTED, "No memory to match a pattern");
    pcre2_set_match_limit(limits, MATCH_LIMIT);
    pcre2_set_heap_limit(limits, HEAP_LIMIT_KIB);
    Matcher matcher = {call, regex->code ?: own, limits, data, pcre2_get_ovector_pointer(data)};

    Tensor *out = call_output(call, 0, &call->in[0]->shape);
    if (!out)
        return -1;
    BUFFER(text, call->status);
    for (int64_t i = 0; i < out->count; i++) {
        const String *subject = tensor_object(call->in[0], i);
        if (regex->replaces) {
            TRY(replace(&matcher, subject, rewrite, regex->global, &text));
            TRY(buffer_move_to(&text, out, i));
        } else {
            int found = find(&matcher, subject, 0);
            TRY(found);
            /* PCRE2 also anchors at bytes that are not UTF-8. */
            ((bool *)out->data)[i] = found && matcher.groups[0] == 0 && matcher.groups[1] == string_size(subject);
        }
    }
    return 0;
}

#define REGEX_OP .flags = OP_SLOW, OP_STATE(Regex, regex_init), .destroy = regex_destroy, .cpu = regex_cpu

OP_TABLE({"StaticRegexFullMatch", "input: string -> output: bool", "pattern: string", REGEX_OP},
         {"RegexFullMatch", "input: string, pattern: string -> output: bool", REGEX_OP},
         {"StaticRegexReplace", "input: string -> output: string",
          "pattern: string; rewrite: string; replace_global: bool = true", REGEX_OP},
         {"RegexReplace", "input: string, pattern: string, rewrite: string -> output: string",
          "replace_global: bool = true", REGEX_OP}, );
