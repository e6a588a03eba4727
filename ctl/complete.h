/* Shell completion, for every shell at once: the scripts in ctl/completion only pass the words on. */
#pragma once

/* Prints what the last word of a command line could become, one on a line. Nothing means that it may be a file. */
void complete(int argc, char **argv);
