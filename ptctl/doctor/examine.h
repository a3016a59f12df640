/* SPDX-License-Identifier: MIT */
/* Finds out whether this user can trace with Intel PT here and, if not, what to change. */
#pragma once

#include "libptbuf/pmu.h"

enum verdict {
	VERDICT_OK,
	VERDICT_WARN, /* hardware tracing works, with a limit */
	VERDICT_FAIL,
};

struct finding {
	const char *name;
	enum verdict verdict;
	char message[sizeof(struct ptbuf_error)];
};

enum {
	MAX_FINDINGS = 12
};

struct examination {
	const char *root;
	struct host host;
	struct ptbuf_pmu *pmu; /* NULL when there is none */
	struct finding findings[MAX_FINDINGS];
	size_t finding_count;
	bool hw_works;
	bool soft_works;
	bool sample_works;
	const char *sample_event; /* the default one */
	struct ptbuf_error sample_refusal;
};

/* With a `root`, it only reads the copies of /proc and /sys there. With NULL it also traces itself for a moment. */
void examine(const char *root, struct examination *ret);
void examination_free(struct examination *examination);
