/* SPDX-License-Identifier: MIT */
#include "ptdecode/output/gdb/link.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>

#include "base/cleanup.h"

enum {
	ESCAPE = '}',
	ESCAPE_FLIP = 0x20,
};

static uint8_t checksum(const char *bytes, size_t size)
{
	uint8_t sum = 0;
	for (size_t i = 0; i < size; i++)
		sum += (uint8_t)bytes[i];
	return sum;
}

int link_accept(void)
{
	int listens = false;
	getsockopt(STDIN_FILENO, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){ sizeof(listens) });
	if (!listens)
		return 0;
	AUTO(closep) int fd = accept(STDIN_FILENO, NULL, NULL);
	return fd < 0 || dup2(fd, STDIN_FILENO) < 0 || dup2(fd, STDOUT_FILENO) < 0 ? -errno : 0;
}

int link_receive(struct gdb_link *link)
{
	for (;;) {
		int c;
		while ((c = getchar()) != '$')
			if (c == EOF)
				return 0;
		link->request.count = 0;
		while ((c = getchar()) != '#' && c != EOF)
			if (link->request.count <= MAX_PACKET && !VEC_PUSH(&link->request, (char)c))
				return -ENOMEM;
		char digits[3] = "";
		if (fread(digits, 1, 2, stdin) != 2)
			return 0;

		bool is_whole = strtoul(digits, NULL, 16) == checksum(link->request.items, link->request.count);
		if (!link->skips_acknowledgements && (putchar(is_whole ? '+' : '-') == EOF || fflush(stdout) != 0))
			return -errno;
		if (is_whole || link->skips_acknowledgements)
			return VEC_PUSH(&link->request, '\0') ? 1 : -ENOMEM;
	}
}

static bool make_room(struct gdb_link *link, size_t size)
{
	link->is_out_of_memory |= !VEC_RESERVE(&link->reply, size);
	return !link->is_out_of_memory;
}

void reply_text(struct gdb_link *link, const char *format, ...)
{
	char *text;
	va_list arguments;
	va_start(arguments, format);
	int length = vasprintf(&text, format, arguments);
	va_end(arguments);
	link->is_out_of_memory |= length < 0;
	if (length < 0)
		return;
	reply_binary(link, text, (size_t)length);
	free(text);
}

void reply_hex(struct gdb_link *link, const void *bytes, size_t size)
{
	for (size_t i = 0; i < size && make_room(link, sizeof("ff")); i++)
		link->reply.count += (size_t)snprintf(link->reply.items + link->reply.count, sizeof("ff"), "%02x",
						      ((const uint8_t *)bytes)[i]);
}

void reply_binary(struct gdb_link *link, const void *bytes, size_t size)
{
	if (!make_room(link, 2 * size))
		return;
	for (const char *byte = bytes; size--; byte++) {
		bool is_special = *byte == '#' || *byte == '$' || *byte == '*' || *byte == ESCAPE;
		if (is_special)
			link->reply.items[link->reply.count++] = ESCAPE;
		link->reply.items[link->reply.count++] = (char)(is_special ? *byte ^ ESCAPE_FLIP : *byte);
	}
}

int link_send(struct gdb_link *link)
{
	if (!make_room(link, 1))
		return -ENOMEM;
	putchar('$');
	fwrite(link->reply.items, 1, link->reply.count, stdout);
	printf("#%02x", checksum(link->reply.items, link->reply.count));
	link->reply.count = 0;
	return fflush(stdout) == 0 && !ferror(stdout) ? 0 : -EPIPE;
}

void link_free(struct gdb_link *link)
{
	VEC_FREE(&link->request);
	VEC_FREE(&link->reply);
}

uint64_t take_number(const char **text)
{
	char *end;
	uint64_t number = strtoull(*text, &end, 16);
	*text = end + (*end != '\0');
	return number;
}

void take_hex_text(const char **text, char *ret, size_t size)
{
	for (; size > 1 && isxdigit((unsigned char)(*text)[0]) && isxdigit((unsigned char)(*text)[1]);
	     size--, *text += 2)
		*ret++ = (char)strtoul((char[]){ (*text)[0], (*text)[1], '\0' }, NULL, 16);
	*ret = '\0';
}
