#include "daemon/service/setting.h"

#include <math.h>

static void *field_of(const Setting *setting, const void *settings) {
    return (char *)settings + setting->offset;
}

static bool is_text(const Setting *setting) {
    return setting->kind == SETTING_TEXT || setting->kind == SETTING_PATH;
}

static bool is_list(const Setting *setting) {
    return setting->kind == SETTING_LIST || setting->kind == SETTING_PATHS;
}

static size_t size_of(const Setting *setting) {
    if (is_text(setting) || is_list(setting))
        return sizeof(void *);
    return setting->kind == SETTING_FLAG ? sizeof(bool) : sizeof(int64_t);
}

static double unit_of(const char *suffix) {
    static const char units[] = "KMGT";
    suffix += strspn(suffix, " ");
    const char *unit = *suffix ? strchr(units, g_ascii_toupper(*suffix)) : NULL;
    const char *rest = unit ? suffix + 1 : suffix;
    if (*rest && g_ascii_strcasecmp(rest, "B") != 0 && g_ascii_strcasecmp(rest, "iB") != 0 &&
        g_ascii_strcasecmp(rest, "i") != 0)
        return NAN;
    return unit ? pow(1024, (double)(unit - units + 1)) : 1;
}

static int set_number(const Setting *setting, void *field, const char *name, const char *text, Status *status) {
    char *end;
    double number = g_ascii_strtod(text, &end);
    number *= end == text ? NAN : setting->kind == SETTING_BYTES ? unit_of(end) : *end ? NAN : 1;
    if (!(number >= setting->least && number <= setting->most) ||
        (setting->kind == SETTING_INTEGER && number != floor(number)))
        return status_invalid(status, "%s is '%s', but must be %s from %.0f to %.0f", name, text,
                              setting->kind == SETTING_INTEGER ? "a whole number"
                              : setting->kind == SETTING_BYTES ? "a size, such as 512M or 8G,"
                                                               : "a number",
                              setting->least, setting->most);
    if (setting->kind == SETTING_NUMBER)
        *(double *)field = number;
    else
        *(int64_t *)field = (int64_t)number;
    return 0;
}

static int set_flag(bool *field, const char *name, const char *text, Status *status) {
    static const char *const yes[] = {"yes", "true", "on", "1", NULL}, *const no[] = {"no", "false", "off", "0", NULL};
    g_autofree char *word = g_ascii_strdown(text ?: "yes", -1);
    if (!g_strv_contains(yes, word) && !g_strv_contains(no, word))
        return status_invalid(status, "%s is '%s', but must be yes or no", name, text);
    *field = g_strv_contains(yes, word);
    return 0;
}

static int add_item(const Setting *setting, void *settings, const char *text, const char *file, Status *status) {
    bool is_path = setting->kind == SETTING_PATH || setting->kind == SETTING_PATHS;
    g_autofree char *directory = file && is_path && *text != '/' ? g_path_get_dirname(file) : NULL;
    g_autofree char *item = directory ? g_build_filename(directory, text, NULL) : g_strdup(text);
    if (setting->check)
        TRY(setting->check(item, status));
    if (is_text(setting)) {
        setting_clear(setting, settings);
        *(char **)field_of(setting, settings) = g_steal_pointer(&item);
        return 0;
    }
    char ***list = field_of(setting, settings);
    size_t length = *list ? g_strv_length(*list) : 0;
    *list = g_renew(char *, *list, length + 2);
    (*list)[length] = g_steal_pointer(&item);
    (*list)[length + 1] = NULL;
    return 0;
}

int setting_assign(const Setting *setting, void *settings, const char *text, const char *file, Status *status) {
    g_autofree char *name = g_strconcat(file ? "" : "--", setting->name, NULL);
    if (setting->kind == SETTING_FLAG)
        return set_flag(field_of(setting, settings), name, text, status);
    if (!text)
        return status_invalid(status, "%s needs a value: write %s = %s", name, name, setting->placeholder);
    if (!*text && !file)
        return status_invalid(status, "%s is empty", name);
    if (!is_text(setting) && !is_list(setting))
        return set_number(setting, field_of(setting, settings), name, text, status);
    if (!*text)
        setting_clear(setting, settings);
    g_auto(GStrv) items = g_strsplit_set(text, ", \t", setting->kind == SETTING_LIST ? -1 : 1);
    for (char **item = items; *item; item++)
        if (**item && add_item(setting, settings, *item, file, status) < 0)
            return status_prefix(status, "%s", name);
    return 0;
}

bool setting_equal(const Setting *setting, const void *a, const void *b) {
    const void *first = field_of(setting, a), *second = field_of(setting, b);
    if (is_text(setting))
        return g_strcmp0(*(char *const *)first, *(char *const *)second) == 0;
    if (!is_list(setting))
        return memcmp(first, second, size_of(setting)) == 0;
    const char *const *one = *(const char *const *const *)first, *const *other = *(const char *const *const *)second;
    return one && other ? g_strv_equal(one, other) : one == other;
}

void setting_swap(const Setting *setting, void *a, void *b) {
    int64_t held;
    memcpy(&held, field_of(setting, a), size_of(setting));
    memcpy(field_of(setting, a), field_of(setting, b), size_of(setting));
    memcpy(field_of(setting, b), &held, size_of(setting));
}

void setting_clear(const Setting *setting, void *settings) {
    if (is_text(setting))
        g_free(*(char **)field_of(setting, settings));
    else if (is_list(setting))
        g_strfreev(*(char ***)field_of(setting, settings));
    memset(field_of(setting, settings), 0, size_of(setting));
}
