/* usage: overwrite-library LIBRARY...   Copies each over library.so as `cp -p` would, loads it and calls `entry`. */
#include <dlfcn.h>
#include <err.h>
#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	for (int i = 1; i < argc; i++) {
		struct stat status;
		int from = open(argv[i], O_RDONLY), to = open("library.so", O_WRONLY | O_CREAT | O_TRUNC, 0700);
		if (fstat(from, &status) < 0 || sendfile(to, from, NULL, status.st_size) != status.st_size ||
		    futimens(to, (struct timespec[]){ status.st_atim, status.st_mtim }) < 0)
			err(1, "%s", argv[i]);
		close(from);
		close(to);

		void *library = dlopen("./library.so", RTLD_NOW);
		if (!library)
			errx(1, "%s", dlerror());
		((void (*)(void))dlsym(library, "entry"))();
		dlclose(library);
	}
	return truncate("library.so", 0);
}
