/* SPDX-License-Identifier: MIT */
#include "tests/unit/unit.h"

#include <sys/socket.h>

#include "protocol/message.h"

static void a_refusal_arrives_though_the_request_was_never_read(void **state UNUSED)
{
	AUTO(message_clear) struct message request = message_new("request", "status");
	AUTO(message_clear) struct message refusal = message_new("type", "error");
	AUTO(message_clear) struct message reply = { 0 };
	struct ptbuf_error error;
	int ends[2];
	assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
	assert_true(message_send(ends[0], &request, &error) >= 0);
	assert_true(message_send(ends[1], &refusal, &error) >= 0);
	close(ends[1]);

	assert_true(message_receive(ends[0], &reply, &error) > 0);
	assert_string_equal(get_text(reply.json, "type"), "error");
	assert_int_equal(message_receive(ends[0], &reply, &error), 0);
	close(ends[0]);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(a_refusal_arrives_though_the_request_was_never_read) };
	return cmocka_run_group_tests(tests, NULL, NULL);
}
