#pragma once

/* A copy of `text` that is safe on a terminal or as part of one log line: control and formatting characters and bytes
 * that are not UTF-8 become backslash escapes. Release it with g_free(). */
char *text_escape(const char *text);
