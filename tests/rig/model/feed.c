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
