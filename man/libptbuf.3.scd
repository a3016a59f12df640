libptbuf(3)

# NAME

libptbuf - capture Intel Processor Trace through perf events

# SYNOPSIS

```
#include <ptbuf.h>

cc ... $(pkg-config --cflags --libs libptbuf)
```

# DESCRIPTION

A _pmu_ says what the CPU can do, an _event_ traces one task or CPU, a _ring_
holds what it wrote, and a _filter_ limits it to address ranges. The caller owns
the event loop: nothing blocks, starts a thread or prints. A handle may be used
by one thread at a time. _ptbuf.h_ has the prototypes and each field's contract.

A function that fails returns a negative errno and leaves its outputs alone. If
its _error_ argument is not NULL, _error->message_ gets one line that names the
cause and, where there is one, the cure. Every close function accepts NULL.

An options struct begins with _size_. Set that to its *sizeof* and zero the
rest: zero picks the default. An older library refuses a non-zero field that it
does not know with *-E2BIG*.

## The PMU

*ptbuf_pmu_open*(_root_, _&pmu_, _error_), *ptbuf_pmu_close*(_pmu_)
	Read _root_/sys and _root_/proc, with NULL for /. *-ENODEV* says that there
	is no intel_pt, and the message says why.

*ptbuf_pmu_type*(_pmu_)
	The number for _perf_event_attr.type_.

*ptbuf_pmu_capability*(_pmu_, _name_), *ptbuf_pmu_capability_name*(_pmu_, _index_)
	The values and names of the PMU's _caps/_ files. A missing one is 0.

*ptbuf_pmu_term_mask*(_pmu_, _term_)
	The config bits of a term.

*ptbuf_pmu_parse_event*(_pmu_, _text_, _&config_, _error_)
	Parse *intel_pt/*_TERMS_*/*[*u*][*k*] over defaults that suit the CPU. What
	the driver would refuse is *-EINVAL*, with the values that the CPU allows.

*ptbuf_pmu_memory_budget*(_pmu_)
	The bytes of rings that the process may lock, or *UINT64_MAX*.

## Events

*ptbuf_event_open*(_pmu_, _&options_, _&event_, _error_), *ptbuf_event_close*(_event_)
	Open a disabled event for a thread, a thread with its descendants on one
	CPU, a cgroup on one CPU, or a CPU, and map its ring. *-EBUSY* names the
	processes that hold Intel PT. *-EACCES* names the setting that forbids it.

*ptbuf_event_enable*(_event_, _error_), *ptbuf_event_disable*(_event_, _error_)
	Switch tracing on and off. Disabling makes all trace so far readable.

*ptbuf_event_fd*(_event_)
	A descriptor to poll. *POLLIN* comes at each quarter of a full-mode ring,
	and *POLLHUP* once every traced task has gone.

*ptbuf_event_drain*(_event_, _sink_, _context_, _error_)
	Full mode. Pass each readable piece to _sink_, with any loss, and restart
	tracing if the ring had filled. When _sink_ returns a negative value the
	drain returns it, and the next offers that piece again.

*ptbuf_event_set_filter*(_event_, _ranges_, _count_, _error_)
	Replace the address filter; a _count_ of 0 removes it. See *NOTES*.

*ptbuf_event_ring*(_event_)
	The event's ring, for *ptbuf_ring_snapshot*().

## Filters

*ptbuf_filter_parse*(_text_, _&filter_, _error_), *ptbuf_filter_close*(_filter_)
	Parse the grammar of *perf record --filter*, open its files and turn its
	symbols into file offsets.

*ptbuf_filter_ranges*(_filter_, _&count_)
	The ranges, which belong to the filter.

## Rings

Nothing in a ring's shared memory is trusted. An impossible head or record is
*-EBADMSG*.

*ptbuf_ring_map*(_fd_, _&options_, _&ring_, _error_), *ptbuf_ring_close*(_ring_)
	Map the ring of a perf event that the caller opened.

*ptbuf_ring_create*(_&options_, _&ring_, _&memfd_, _error_)
	Make a ring with the same layout in a sealed memfd, for another process to
	write.

*ptbuf_ring_peek*(_ring_, _&view_, _error_), *ptbuf_ring_consume*(_ring_, _size_)
	Full mode. Look at unread trace in place, then hand its space back.

*ptbuf_ring_snapshot*(_ring_, _buffer_, _&snapshot_)
	Snapshot mode. Copy the newest trace, oldest byte first. Disable the event
	meanwhile.

*ptbuf_ring_next_record*(_ring_, _&record_, _error_)
	Take the next perf record of the data area. Returns 1, or 0 for none.

*ptbuf_ring_aux_bytes*(_ring_), *ptbuf_ring_control_page*(_ring_)
	The size of the AUX area, and the page that holds the heads and the clock.

# NOTES

When a range's file is already mapped, the kernel uses the first mapping that
overlaps or touches the range, executable or not. A range that starts at the
very first byte of a code segment then traces nothing useful. Start one byte
later, or give a virtual address. *ptd*(8) does this by itself.

The library has run against the kernel's intel_pt driver on a software model of
the hardware, not yet on silicon.

# EXAMPLES

_examples/trace-self.c_, installed with ptd's documentation, traces one of its
own functions.

# SEE ALSO

*ptctl*(1), *ptdecode*(1), *perf_event_open*(2), *perf-intel-pt*(1)
