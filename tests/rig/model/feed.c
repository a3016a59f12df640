// SPDX-License-Identifier: GPL-2.0
/*
 * /dev/pt_feed: what is written goes to the unit of the writer's CPU, as if it were trace. write() returns how many
 * bytes the unit took, which may be 0, so a test knows exactly what was offered and not stored.
 */
#include <linux/fs.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#include "model.h"

/* The unit's interrupt can arrive between pieces. */
#define PIECE_SIZE 64

/* Two of these make an MTC packet. */
#define FILLER 0x59

static atomic_t ioctls;

void feed_count_ioctl(void)
{
	atomic_inc(&ioctls);
}

/* The guest's CPUs run in turn, so a rate in time would depend on the host. This one follows the work of stopping. */
void feed_catch_up(struct unit *unit)
{
	int now = atomic_read(&ioctls);
	u64 due = (u64)(now - unit->ioctls_seen) * personality.busy_bytes;
	u8 piece[PIECE_SIZE];

	unit->ioctls_seen = now;
	for (u64 done = 0; done < due && unit_is_live(unit); done += sizeof(piece))
		unit_output(unit, memset(piece, FILLER, sizeof(piece)), sizeof(piece));
}

static ssize_t feed_write(struct file *file __always_unused, const char __user *bytes, size_t size,
			  loff_t *position __always_unused)
{
	size_t taken = 0;

	while (taken < size) {
		u8 piece[PIECE_SIZE];
		size_t offered = min(size - taken, sizeof(piece));

		if (copy_from_user(piece, bytes + taken, offered))
			return -EFAULT;
		local_irq_disable();
		feed_catch_up(this_cpu_ptr(&units));
		size_t stored = unit_output(this_cpu_ptr(&units), piece, offered);
		local_irq_enable();

		taken += stored;
		if (stored < offered)
			break;
	}
	return taken;
}

static const struct file_operations feed_operations = { .owner = THIS_MODULE, .write = feed_write };

static struct miscdevice feed_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "pt_feed",
	.fops = &feed_operations,
	.mode = 0666,
};

int feed_init(void)
{
	return misc_register(&feed_device);
}

void feed_exit(void)
{
	misc_deregister(&feed_device);
}
