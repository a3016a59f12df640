/* SPDX-License-Identifier: MIT */
#include "ptsoft/runtime/own_file.h"

#include <linux/limits.h>
#include <string.h>

#include "ptsoft/freestanding/number.h"
#include "ptsoft/freestanding/user_memory.h"
#include "ptsoft/runtime/memory.h"
#include "ptsoft/runtime/system_call.h"

enum {
	MAX_PROC_PATH = 48
};

static char own_path[PATH_MAX];

void own_file_set(int fd, const char *path)
{
	if (descriptor_path(fd, own_path, sizeof(own_path) - 1) <= 0)
		memcpy(own_path, path, MIN(strlen(path), sizeof(own_path) - 1));
}

const char *own_file_path(void)
{
	return own_path;
}

static bool skip(const char **text, const char *prefix)
{
	bool matches = strncmp(*text, prefix, strlen(prefix)) == 0;
	*text += matches ? strlen(prefix) : 0;
	return matches;
}

bool is_own_proc_file(const struct thread *thread, const char *path, const char *name)
{
	if (!skip(&path, "/proc/") ||
	    !(skip(&path, "self") || skip(&path, "thread-self") || (int)number_read(&path) == thread->process->pid))
		return false;
	if (skip(&path, "/task/"))
		number_read(&path);
	return skip(&path, "/") && strcmp(path, name) == 0;
}

long emulate_path_call(struct thread *thread, struct registers *call, uint64_t *path, bool follows_links)
{
	char text[MAX_PROC_PATH];
	if (follows_links && user_read_text(text, *path, sizeof(text))) {
		if (is_own_proc_file(thread, text, "exe"))
			*path = (uint64_t)own_path;
		/* Through that file a program can change code that is not writable. */
		else if (is_own_proc_file(thread, text, "mem"))
			memory_distrust(thread);
	}
	return pass_system_call(thread, call);
}

long emulate_readlink(struct thread *thread, uint64_t path, uint64_t buffer, int size)
{
	char text[MAX_PROC_PATH];
	if (size <= 0 || !user_read_text(text, path, sizeof(text)) || !is_own_proc_file(thread, text, "exe"))
		return pass_system_call(thread, &thread->state.registers);
	long r = SYSCALL(SYS_readlink, text, &(char){ 0 }, 1);
	size_t length = MIN(strlen(own_path), (size_t)size);
	return r < 0 ? r : user_write(buffer, own_path, length) ? (long)length : -EFAULT;
}
