/* SPDX-License-Identifier: GPL-2.0-or-later */
#include "ptsoft/encoder.h"

#include "ptsoft/link.h"

/* The Intel SDM, volume 3, "Packet definitions". Opcodes of two bytes are little-endian. */
enum opcode {
	TIP_PGD = 0x01,
	CYC = 0x03,
	TIP = 0x0d,
	TIP_PGE = 0x11,
	TSC = 0x19,
	FUP = 0x1d,
	MTC = 0x59,
	MODE_EXEC_64_BIT = 0x0199,
	CBR = 0x0302,
	PTW_4_BYTES = 0x1202,
	PSBEND = 0x2302,
	PTW_8_BYTES = 0x3202,
	TMA = 0x7302,
	TRACE_STOP = 0x8302,
};

#define PSB_HALF 0x8202820282028202ULL

enum ip_form {
	IP_LOW_16 = 1 << 5,
	IP_LOW_32 = 2 << 5,
	IP_SIGN_EXTENDED_48 = 3 << 5,
	IP_FULL = 6 << 5,
};

enum {
	TNT_EMPTY = 1, /* the bits gather below a stop bit */
	TNT_PACKET_BITS = 6,
	TNT_GATHERED_BITS = 9 * TNT_PACKET_BITS, /* making several packets at once saves mispredicted branches */
	MIN_PSB_BYTES = 2048,
	MIN_PSBS_PER_RING = 8, /* a snapshot is of no use before its first */
	MAX_MTC_STEP = 128,    /* an MTC's 8 bits cannot tell of a much longer silence */
	BATCH_BYTES = SOFT_WRITE_AHEAD / 2,
};

static struct stream *stream;
static Bool enabled;
UWord encoder_tnt = TNT_EMPTY;

/* Packets gather here. Past `batch_limit`, the next branch calls checkpoint(); the rest is room to get there. */
static UChar batch[SOFT_WRITE_AHEAD];
static UChar *cursor = batch;
static UChar *batch_limit = batch;

static inline void put(ULong value, UInt size)
{
	__builtin_memcpy(cursor, &value, sizeof(value));
	cursor += size;
}

static void put_cycles_until(ULong tsc)
{
	ULong cycles = tsc - stream->timed_until;
	stream->timed_until = tsc;
	if (!settings.cyc || !cycles)
		return;
	ULong rest = cycles >> 5;
	put(CYC | (rest ? 4 : 0) | cycles << 3, 1);
	for (; rest; rest >>= 7)
		put(rest << 1 | (rest >> 7 ? 1 : 0), 1);
}

/* Never earlier than what the stream has said, even where the TSCs of two CPUs are a little apart. */
static ULong now(void)
{
	ULong tsc = read_tsc();
	return VG_MAX(tsc, stream->timed_until);
}

static ULong mtc_ticks(void)
{
	return (ULong)SOFT_TSC_PER_CTC << settings.mtc_period;
}

static void put_tsc(ULong tsc)
{
	put_cycles_until(tsc);
	if (settings.tsc)
		put(TSC | tsc << 8, 8);
	if (!settings.mtc)
		return;
	put(TMA | (tsc / SOFT_TSC_PER_CTC & 0xffff) << 16 | (tsc % SOFT_TSC_PER_CTC) << 40, 7);
	stream->mtc_count = tsc / mtc_ticks();
}

/* Of the MTCs that fell due since the last packet only the last is sent: hardware may drop them too. */
static __attribute__((noinline)) void put_timing(void)
{
	ULong tsc = now();
	ULong mtc_count = tsc / SOFT_TSC_PER_CTC >> settings.mtc_period;
	if (settings.mtc && mtc_count != stream->mtc_count) {
		if (mtc_count - stream->mtc_count > MAX_MTC_STEP) {
			put_tsc(tsc);
			return;
		}
		put_cycles_until(mtc_count * mtc_ticks());
		put(MTC | mtc_count << 8, 2);
		stream->mtc_count = mtc_count;
	}
	if (tsc - stream->timed_until >= (1ULL << settings.cyc_thresh) / 2)
		put_cycles_until(tsc);
}

static inline void stamp(void)
{
	if (settings.mtc | settings.cyc)
		put_timing();
}

/* Leaves the bits that do not fill a packet. */
static inline void put_full_tnts(void)
{
	const UWord stop_bit = 1 << TNT_PACKET_BITS;
	UWord bits = encoder_tnt;
	UChar *out = cursor;
	UInt count = 63 - __builtin_clzl(bits);
	while (count >= TNT_PACKET_BITS) {
		count -= TNT_PACKET_BITS;
		*out++ = ((bits >> count) % stop_bit | stop_bit) << 1;
	}
	cursor = out;
	encoder_tnt = bits % (1UL << count) | 1UL << count;
}

static inline void flush_tnt(void)
{
	if (encoder_tnt >> TNT_PACKET_BITS)
		put_full_tnts();
	*cursor = encoder_tnt << 1;
	cursor += encoder_tnt != TNT_EMPTY;
	encoder_tnt = TNT_EMPTY;
}

UWord encoder_tnt_limit(void)
{
	return 1UL << (settings.mtc | settings.cyc ? TNT_PACKET_BITS : TNT_GATHERED_BITS);
}

/* Comes before any packet that says where the flow went. */
static inline void begin_flow_packet(void)
{
	flush_tnt();
	stamp();
}

static inline void put_ip(enum opcode opcode, Addr ip)
{
	ULong changed = ip ^ stream->last_ip;
	stream->last_ip = ip;
	if (!(changed >> 16)) {
		put(opcode | IP_LOW_16 | ip << 8, 3);
	} else if (!(changed >> 32)) {
		put(opcode | IP_LOW_32 | ip << 8, 5);
	} else if ((Addr)((Long)(ip << 16) >> 16) == ip) {
		put(opcode | IP_SIGN_EXTENDED_48 | ip << 8, 7);
	} else {
		put(opcode | IP_FULL, 1);
		put(ip, 8);
	}
}

/* Popped slots are zeroed, so zeroing the top makes everything beneath it unreachable. */
static void empty_return_stack(void)
{
	stream->returns[stream->return_top] = 0;
}

static void put_psb(Addr ip)
{
	flush_tnt();
	ULong tsc = now();
	if (!stream->psb_due)
		stream->timed_until = tsc;
	put_cycles_until(tsc);
	put(PSB_HALF, 8);
	put(PSB_HALF, 8);
	stream->last_ip = 0;
	empty_return_stack();
	put_tsc(tsc);
	put(CBR | settings.core_bus_ratio << 16, 4);
	put(MODE_EXEC_64_BIT, 2);
	if (enabled)
		put_ip(FUP, ip);
	put(PSBEND, 2);
	ULong period = (ULong)MIN_PSB_BYTES << settings.psb_period;
	if (settings.overwrite && stream->ring.page)
		period = VG_MIN(period, stream->ring.size / MIN_PSBS_PER_RING);
	stream->psb_due = stream->size + period;
}

void encoder_publish(void)
{
	if (!stream)
		return;
	if (!stream->muted && cursor != batch)
		ring_write(&stream->ring, batch, cursor - batch);
	stream->size += cursor - batch;
	cursor = batch;

	ULong due = settings.interrupt_bytes ? VG_MIN(stream->psb_due, stream->interrupt_due) : stream->psb_due;
	batch_limit = batch + (due > stream->size ? VG_MIN(due - stream->size, BATCH_BYTES) : 0);
}

/* As hardware shows an interrupt that returns to the same thread: no TSC, and the return stack stays. */
static void put_made_up_interrupt(Addr ip)
{
	static UInt seed;
	begin_flow_packet();
	put_ip(FUP, ip);
	put(TIP_PGD, 1);
	stamp();
	put_ip(TIP_PGE, ip);
	stream->interrupt_due =
		stream->size + settings.interrupt_bytes / 2 + (VG_(random)(&seed) >> 8) % settings.interrupt_bytes;
}

static __attribute__((noinline)) void checkpoint(Addr ip)
{
	encoder_publish();
	if (stream->size >= stream->psb_due)
		put_psb(ip);
	else if (settings.interrupt_bytes && stream->size >= stream->interrupt_due)
		put_made_up_interrupt(ip);
	encoder_publish();
}

void encoder_select(struct stream *selected)
{
	tl_assert(!enabled);
	stream = selected;
}

void encoder_reset(void)
{
	stream = NULL;
	enabled = False;
	encoder_tnt = TNT_EMPTY;
	cursor = batch;
}

void encoder_mute(Bool muted)
{
	tl_assert(!enabled);
	if (muted)
		link_request(&(struct request){ .message = { .kind = SOFT_PAUSED, .tid = stream->ring.tid } });
	else
		stream->psb_due = 0;
	stream->muted = muted;
}

void encoder_request_psb(struct stream *target)
{
	target->psb_due = VG_MIN(target->psb_due, target->size);
}

ULong encoder_progress(void)
{
	return (stream->size + (cursor - batch)) << 32 ^ encoder_tnt;
}

void encoder_enable(Addr ip)
{
	if (enabled)
		return;
	/* The TSC orders this stretch among those of other threads, and after any change of the code. */
	if (stream->size >= stream->psb_due)
		put_psb(ip);
	else
		put_tsc(now());
	put_ip(TIP_PGE, ip);
	enabled = True;
	encoder_publish();
}

static void disable(void)
{
	enabled = False;
	encoder_publish();
}

void encoder_interrupt(Addr next_ip)
{
	if (!enabled)
		return;
	begin_flow_packet();
	put_ip(FUP, next_ip);
	put(TIP_PGD, 1);
	disable();
}

void encoder_enter_kernel(void)
{
	if (!enabled)
		return;
	begin_flow_packet();
	put(TIP_PGD, 1);
	disable();
}

void encoder_branch_out_of_range(Addr target)
{
	if (!enabled)
		return;
	begin_flow_packet();
	put_ip(TIP_PGD, target);
	empty_return_stack();
	disable();
}

void encoder_fall_out_of_range(Addr next_ip)
{
	encoder_interrupt(next_ip);
	empty_return_stack();
}

void encoder_stop(Addr next_ip)
{
	if (stream->stopped)
		return;
	encoder_interrupt(next_ip);
	if (stream->psb_due)
		put(TRACE_STOP, 2);
	encoder_publish();
	stream->stopped = stream->muted = True;
}

__attribute__((noinline)) void encoder_make_tnt_room(Addr next_ip)
{
	stamp();
	put_full_tnts();
	if (cursor >= batch_limit)
		checkpoint(next_ip);
}

void encoder_conditional(UWord taken, Addr target, Addr next_ip)
{
	encoder_tnt = encoder_tnt * 2 + taken;
	if (encoder_tnt >= encoder_tnt_limit())
		encoder_make_tnt_room(taken ? target : next_ip);
}

void encoder_direct_call(Addr return_address)
{
	stream->return_top = (stream->return_top + 1) % RETURN_STACK_DEPTH;
	stream->returns[stream->return_top] = return_address;
}

void encoder_indirect_jump(Addr target)
{
	begin_flow_packet();
	put_ip(TIP, target);
	if (cursor >= batch_limit)
		checkpoint(target);
}

void encoder_indirect_call(Addr target, Addr return_address)
{
	encoder_direct_call(return_address);
	encoder_indirect_jump(target);
}

void encoder_return(Addr target)
{
	Addr expected = stream->returns[stream->return_top];
	stream->returns[stream->return_top] = 0;
	stream->return_top = (stream->return_top - 1) % RETURN_STACK_DEPTH;
	if (target == expected && expected && !settings.noretcomp) {
		encoder_conditional(True, target, 0);
		return;
	}
	/* perf pops its stack at an uncompressed return and libipt does not. They agree on calls made from now on. */
	empty_return_stack();
	encoder_indirect_jump(target);
}

void encoder_ptwrite(ULong value, UWord value_bytes, Addr next_ip)
{
	begin_flow_packet();
	put(value_bytes == sizeof(value) ? PTW_8_BYTES : PTW_4_BYTES, 2);
	put(value, value_bytes);
	if (cursor >= batch_limit)
		checkpoint(next_ip);
}
