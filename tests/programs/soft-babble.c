/* SPDX-License-Identifier: MIT */
/* Run natively beneath ptctl record --skip, it connects to that recording as the tool would, and talks nonsense. */
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/cleanup.h"
#include "protocol/soft.h"
#include "ptsoft/launch/connect.h"
#include "ptsoft/launch/environment.h"

enum {
	MESSAGES = 1500
};

static void randomize(void *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		((char *)bytes)[i] = (char)random();
}

static void spoil_ring(int memfd)
{
	if (ftruncate(memfd, 0) == 0)
		exit(3);
	struct soft_ring_page *page = mmap(NULL, SOFT_PAGE_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, memfd, 0);
	randomize(page, sizeof(*page));
	page->perf.aux_head >>= random() % 64;
	munmap(page, SOFT_PAGE_SIZE);
}

/* False once ptd has hung up. */
static bool babble(int connection)
{
	struct {
		struct soft_message message;
		char tail[2 * SOFT_MAX_TAIL];
	} sent;
	randomize(&sent, sizeof(sent.message) + 64);
	sent.message.kind %= SOFT_EXIT + 2;
	sent.message.tid &= 3;
	bool is_answered = sent.message.kind != SOFT_RING_FILLING && sent.message.kind != SOFT_FORK;

	struct soft_descriptor_control control = SOFT_DESCRIPTOR_CONTROL(STDIN_FILENO);
	struct iovec part = { &sent, random() % 20 ? sizeof(sent.message) + random() % 64 : random() % sizeof(sent) };
	struct msghdr header = {
		.msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof(control)
	};
	if (sendmsg(connection, &header, MSG_NOSIGNAL) <= 0)
		return false;
	control.fd = -1;
	part.iov_len = sizeof(sent);
	if (is_answered && recvmsg(connection, &header, 0) <= 0)
		return false;
	AUTO(closep) int memfd = control.fd;
	if (memfd >= 0)
		spoil_ring(memfd);
	return true;
}

int main(void)
{
	const char *selection = getenv(SELECTION_VARIABLE);
	for (int count = 0; count < MESSAGES; count++) {
		AUTO(closep) int connection = selection ? selection_connect(selection) : -1;
		if (connection < 0)
			return 2;
		while (count < MESSAGES && babble(connection))
			count++;
	}
	return 0;
}
