/* SPDX-License-Identifier: MIT */
/*
 * libdebuginfod is loaded only when DEBUGINFOD_URLS is set and a file is missing, since it pulls in curl and some
 * thirty other libraries.
 */
#include <dlfcn.h>

#include "ptdecode/image/image.h"

typedef int find_function(void *client, const unsigned char *id, int id_size, char **ret_path);

struct debuginfod {
	void *client; /* NULL when the library is missing */
	void (*end)(void *client);
	find_function *find_executable;
	find_function *find_debuginfo;
};

static struct debuginfod *load_client(struct image_store *store)
{
	struct debuginfod *debuginfod = calloc(1, sizeof(*debuginfod));
	void *library = dlopen("libdebuginfod.so.1", RTLD_NOW);
	if (!library)
		store_note(store, "DEBUGINFOD_URLS is set, but the client is not installed: install libdebuginfod1");
	if (!debuginfod || !library)
		return debuginfod;

	void *(*begin)(void) = dlsym(library, "debuginfod_begin");
	debuginfod->end = dlsym(library, "debuginfod_end");
	debuginfod->find_executable = dlsym(library, "debuginfod_find_executable");
	debuginfod->find_debuginfo = dlsym(library, "debuginfod_find_debuginfo");
	debuginfod->client = begin();
	return debuginfod;
}

char *debuginfod_fetch(struct image_store *store, const struct build_id *id, bool wants_code)
{
	const char *servers = getenv("DEBUGINFOD_URLS");
	if (!servers || !*servers)
		return NULL;
	if (!store->debuginfod)
		store->debuginfod = load_client(store);
	struct debuginfod *debuginfod = store->debuginfod;
	if (!debuginfod || !debuginfod->client)
		return NULL;

	char *path = NULL;
	find_function *find = wants_code ? debuginfod->find_executable : debuginfod->find_debuginfo;
	AUTO(closep) int fd = find(debuginfod->client, id->bytes, id->size, &path);
	return fd >= 0 ? path : NULL;
}

void debuginfod_free(struct debuginfod *debuginfod)
{
	if (debuginfod && debuginfod->client)
		debuginfod->end(debuginfod->client);
	free(debuginfod);
}
