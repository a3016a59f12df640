/* SPDX-License-Identifier: MIT */
/*
 * origin-crashes [NAME]: crashes on a bad value that has come some way, or lists the names. The line that makes the
 * value for NAME is marked "made: NAME". Several store a decoy first, which a careless analysis would blame.
 */
// NOLINTBEGIN
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifdef __clang__
#define APART __attribute__((noinline))
#else
#define APART __attribute__((noipa))
#endif

struct node {
	long id;
	long weight;
	struct node *next;
	int *value;
	void (*visit)(struct node *);
};

int good = 1, sink;
int *shared, *table[8];
struct node *cached;

static APART int use(const int *pointer)
{
	return *pointer;
}

static APART void idle(void)
{
	for (volatile int i = 0; i < 20; i++)
		continue;
}

static APART int *look_up(int key)
{
	if (key == 1) {
		idle();
		return &good;
	}
	return NULL; /* made: returned nested kept stack_argument variadic library_argument jumped */
}

static APART void returned(void)
{
	int *found = look_up(2);
	sink = use(found);
}

static APART int *wrapper(int key)
{
	int *found = look_up(key);
	sink++;
	return found;
}

static APART void nested(void)
{
	sink = use(wrapper(3));
}

static APART void kept(void)
{
	int *first = look_up(4);
	int *second = wrapper(1);
	printf("%d\n", *second);
	*first = 1;
}

static APART int seventh(int a, int b, int c, int d, int e, int f, int *g)
{
	return a + b + c + d + e + f + *g;
}

static APART void stack_argument(void)
{
	sink = seventh(1, 2, 3, 4, 5, 6, look_up(5));
}

static APART int last_of(int count, ...)
{
	va_list list;
	va_start(list, count);
	int *pointer = NULL;
	while (count--)
		pointer = va_arg(list, int *);
	va_end(list);
	return *pointer;
}

static APART void variadic(void)
{
	sink = last_of(2, &good, look_up(6));
}

static APART void library_argument(void)
{
	const char *text = (const char *)look_up(7);
	sink = (int)strlen(text);
}

static APART void library_result(void)
{
	const char *home = getenv("ORIGIN_CRASHES_UNSET"); /* made: library_result */
	sink = use((const int *)home);
}

static APART void reset(void)
{
	shared = NULL; /* made: global distant */
}

static APART void global(void)
{
	shared = &good;
	idle();
	reset();
	idle();
	sink = *shared;
}

static APART void distant(void)
{
	reset();
	for (int i = 0; i < 250; i++)
		idle();
	sink = *shared;
}

static APART void clear(int **slot)
{
	*slot = NULL; /* made: out_parameter aliased_global aliased_local */
}

static APART void out_parameter(void)
{
	int *local = &good;
	clear(&local);
	sink = *local;
}

/* The same pointer, by a way that cannot be worked out without the program's data. */
static APART void *disguise(void *pointer)
{
	volatile uintptr_t key = (uintptr_t)getpid();
	return (void *)(((uintptr_t)pointer ^ key) ^ key);
}

static APART void aliased_global(void)
{
	int **alias = disguise(&shared);
	shared = &good;
	clear(alias);
	sink = *shared;
}

static APART void aliased_local(void)
{
	int *local;
	int **alias = disguise(&local);
	local = &good;
	clear(alias);
	sink = *local;
}

static APART struct node *new_node(struct node *next)
{
	struct node *node = malloc(sizeof(*node));
	node->id = 1;
	node->next = next;
	node->visit = (void (*)(struct node *))16; /* made: bad_callback */
	idle();
	node->value = NULL; /* made: heap_field list_walk copied_struct copied_by_memcpy */
	return node;
}

static APART void heap_field(void)
{
	struct node *node = new_node(NULL);
	sink = *node->value;
}

static APART void list_walk(void)
{
	struct node *head = new_node(new_node(new_node(NULL)));
	head->value = &good;
	head->next->value = &good;
	for (struct node *node = head; node; node = node->next)
		sink += *node->value;
}

static APART void assign(struct node *to, const struct node *from)
{
	*to = *from;
}

static APART void copied_struct(void)
{
	struct node copy = { .value = &good };
	assign(&copy, new_node(NULL));
	sink = *copy.value;
}

static APART void copy_bytes(void *to, const void *from, size_t size)
{
	memcpy(to, from, size);
}

static APART void copied_by_memcpy(void)
{
	struct node copy = { .value = &good };
	copy_bytes(&copy, new_node(NULL), sizeof(copy));
	sink = *copy.value;
}

static APART void set_entry(int index, int *pointer)
{
	table[index] = pointer;
}

static APART void array_entry(void)
{
	for (int i = 0; i < 8; i++)
		set_entry(i, &good);
	set_entry(5, NULL); /* made: array_entry */
	set_entry(6, &good);
	for (int i = 0; i < 8; i++)
		sink += use(table[i]);
}

static APART void bad_callback(void)
{
	struct node *node = new_node(NULL);
	node->visit(node);
	sink++;
}

static APART void dispatch(void (*handler)(void))
{
	handler();
}

static APART void null_handler(void)
{
	dispatch(idle);
	dispatch(NULL); /* made: null_handler */
	sink++;
}

static APART void fill(volatile long *words, int count)
{
	for (int i = 0; i < count; i++)
		words[i] = 0x4141414141; /* made: smashed */
}

static APART void smash(int count)
{
	long words[2];
	fill(words, count);
}

static APART void smashed(void)
{
	smash(8);
	sink++;
}

static APART void copy_name(const char *name)
{
	char buffer[8];
	strcpy(buffer, name); /* made: smashed_by_strcpy */
	use((int *)buffer);
}

static APART void smashed_by_strcpy(void)
{
	copy_name("a name that is a good deal longer than its buffer");
	sink++;
}

static APART int remaining(int total, int done)
{
	return total - done; /* made: divided */
}

static APART int share(int amount, int ways)
{
	return amount / ways;
}

static APART void divided(void)
{
	int ways = remaining(getpid(), getpid());
	sink = share(100, ways);
}

static APART void empty(struct node *node)
{
	node->weight = 0; /* made: divided_by_field */
}

static APART void divided_by_field(void)
{
	struct node node = { .weight = 3 };
	empty(&node);
	sink = (int)(getpid() % node.weight);
}

static APART long position(long seed)
{
	return seed << 30 | 1L << 40; /* made: wild_index */
}

static APART void wild_index(void)
{
	long index = position(getpid() & 1);
	sink = table[index] != NULL;
}

static APART void remember(struct node *node)
{
	cached = node; /* stale pointer stored */
}

static APART void stale_global(void)
{
	struct node *node = malloc(1 << 20); /* made: stale_global */
	remember(node);
	free(node); /* stale block freed */
	idle();
	sink = (int)cached->id;
}

static APART void stale_field(void)
{
	int **slot = malloc(2 * sizeof(*slot)); /* made: stale_field */
	slot[1] = &good;
	remember((struct node *)slot);
	free(slot);
	sink = *((int **)cached)[1];
}

static APART void from_a_file(void)
{
	int *pointer = &good;
	sink = (int)read(open("/dev/zero", O_RDONLY), &pointer, sizeof(pointer)); /* made: from_a_file */
	sink = *pointer;
}

static jmp_buf landing;

static APART void bail_out(void)
{
	shared = look_up(8);
	longjmp(landing, 1);
}

static APART void jumped(void)
{
	shared = &good;
	if (!setjmp(landing))
		bail_out();
	sink = *shared;
}

static void on_signal(int signal)
{
	sink = signal;
	shared = NULL; /* made: in_handler */
}

static APART void in_handler(void)
{
	signal(SIGUSR1, on_signal);
	shared = &good;
	raise(SIGUSR1);
	sink = *shared;
}

int main(int argc, char **argv)
{
#define CRASH(name)         \
	{                   \
#name, name \
	}
	// clang-format off
	static const struct {
		const char *name;
		void (*run)(void);
	} crashes[] = {
		CRASH(returned), CRASH(nested), CRASH(kept), CRASH(stack_argument), CRASH(variadic),
		CRASH(library_argument), CRASH(library_result), CRASH(global), CRASH(distant), CRASH(out_parameter),
		CRASH(aliased_global), CRASH(aliased_local), CRASH(heap_field), CRASH(list_walk), CRASH(copied_struct),
		CRASH(copied_by_memcpy), CRASH(array_entry), CRASH(bad_callback), CRASH(null_handler), CRASH(smashed),
		CRASH(smashed_by_strcpy), CRASH(divided), CRASH(divided_by_field), CRASH(wild_index),
		CRASH(stale_global), CRASH(stale_field), CRASH(from_a_file), CRASH(jumped), CRASH(in_handler),
	};
	// clang-format on
	for (size_t i = 0; i < sizeof(crashes) / sizeof(*crashes); i++) {
		if (argc == 1)
			puts(crashes[i].name);
		else if (strcmp(argv[1], crashes[i].name) == 0)
			crashes[i].run();
	}
	return 0;
}
// NOLINTEND
