/* SPDX-License-Identifier: MIT */
/* Opens events on what is to be traced, while it may be starting threads and children. */
#pragma once

#include "ptd/source/percpu/percpu.h"

/* The `attach` of a source_type whose state starts with a struct percpu. */
int attach_process(struct source *source, const struct source_target *target, struct ptbuf_error *error);

/* Starts tracing the request's cgroup or CPUs. */
int attach_cpu_wide(struct percpu *percpu, struct ptbuf_error *error);
