/* SPDX-License-Identifier: MIT */
/*
 * The yardstick for decode speed: libipt's block decoder with its section cache, counting instructions and nothing
 * else. usage: libipt_loop TRACE --raw FILE:FROM-TO:BASE...
 */
#include <err.h>
#include <fcntl.h>
#include <intel-pt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

static void add_code(struct pt_image *image, struct pt_image_section_cache *cache, char *argument)
{
	const char *file = strsep(&argument, ":");
	if (!argument)
		errx(2, "%s: expected FILE:FROM-TO:BASE", file);
	uint64_t from = strtoull(argument, &argument, 0);
	uint64_t to = strtoull(argument + (*argument == '-'), &argument, 0);
	uint64_t base = strtoull(argument + (*argument == ':'), NULL, 0);

	int section = pt_iscache_add_file(cache, file, from, to - from, base);
	if (section < 0 || pt_image_add_cached(image, cache, section, NULL) < 0)
		errx(1, "cannot load %s", file);
}

static uint64_t count_to_next_error(struct pt_block_decoder *decoder, int status)
{
	uint64_t instructions = 0;
	while (status >= 0) {
		if (status & pts_event_pending) {
			struct pt_event event;
			status = pt_blk_event(decoder, &event, sizeof(event));
			continue;
		}
		struct pt_block block = { .ninsn = 0 };
		status = pt_blk_next(decoder, &block, sizeof(block));
		instructions += block.ninsn;
	}
	return instructions;
}

int main(int argc, char **argv)
{
	struct stat info;
	int fd = argc > 1 ? open(argv[1], O_RDONLY) : -1;
	if (fd < 0 || fstat(fd, &info) < 0)
		errx(2, "usage: libipt_loop TRACE --raw FILE:FROM-TO:BASE...");

	struct pt_config config;
	pt_config_init(&config);
	config.begin = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (config.begin == MAP_FAILED)
		err(1, "%s", argv[1]);
	config.end = config.begin + info.st_size;
	config.errata.bdm70 = 1;

	struct pt_block_decoder *decoder = pt_blk_alloc_decoder(&config);
	struct pt_image_section_cache *cache = pt_iscache_alloc(NULL);
	if (!decoder || !cache)
		errx(1, "out of memory");
	pt_iscache_set_limit(cache, UINT64_MAX);
	for (int i = 3; i < argc; i += 2)
		add_code(pt_blk_get_image(decoder), cache, argv[i]);

	uint64_t instructions = 0;
	for (int status; (status = pt_blk_sync_forward(decoder)) != -pte_eos;)
		instructions += count_to_next_error(decoder, status);
	printf("%" PRIu64 "\n", instructions);
	pt_blk_free_decoder(decoder);
	pt_iscache_free(cache);
	return 0;
}
