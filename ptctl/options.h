/* SPDX-License-Identifier: MIT */
/* The command line of every command but doctor. */
#pragma once

#include "protocol/message.h"

enum option_group {
	TAKES_CAPTURE = 1 << 0,
	TAKES_TARGET = 1 << 1,
	TAKES_OUTPUT = 1 << 2,
	TAKES_JSON = 1 << 3,
	TAKES_RECORD = 1 << 4,  /* the flags of record */
	TAKES_COMMAND = 1 << 5, /* the first word after `min_words` starts it, even without -- */
	TAKES_REST = 1 << 6,    /* words after -- are passed on */
};

enum {
	MAX_WORDS = 16
};

struct syntax {
	const char *name;
	const char *synopsis;
	unsigned groups;
	size_t min_words, max_words;
};

struct options {
	const char *words[MAX_WORDS + 1]; /* NULL past the last */
	size_t word_count;
	char **command;               /* the command, or for TAKES_REST the words after --; never NULL */
	struct json_object *settings; /* see protocol/settings.h */
	char *output;
	const char *name;
	uint64_t timeout;
	bool help, json, wait_all, skip_unavailable, share_images, no_report, quiet;
};

/* argv[0] is the command's name. `options` starts zeroed, and needs options_clear() whatever the outcome. */
int options_parse(struct options *options, const struct syntax *syntax, int argc, char **argv,
		  struct ptbuf_error *error);
void options_clear(struct options *options);

/* As settings_put(), but paths become absolute, since ptd works in another directory. */
int options_set(const struct options *options, const char *key, const char *value, struct ptbuf_error *error);

bool options_have_target(const struct options *options);

/* Describes the flags of these groups. */
void print_flags(unsigned groups);
