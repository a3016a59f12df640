/* SPDX-License-Identifier: MIT */
#include <getopt.h>
#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include "base/error.h"
#include "base/install.h"
#include "base/process.h"
#include "base/text.h"
#include "protocol/home.h"
#include "ptd/control/server.h"
#include "ptd/session/configured.h"
#include "ptd/session/limit.h"
#include "ptd/session/resume.h"
#include "ptd/spool/save_hooks.h"
#include "ptd/spool/spool.h"
#include "ptd/system/log.h"

enum {
	EXIT_USAGE = 2,
	OVERFLOW_ID = 65534,  /* the kernel's id for nobody */
	CLOSING_SECONDS = 20, /* for traces to be written after SIGTERM */
};

static const char usage[] = "Usage: ptd [--config FILE] [--socket PATH] [--spool DIR]\n"
			    "Records programs for ptctl, and saves a trace when one crashes. Runs in the foreground.\n"
			    "\n"
			    "  --config FILE  read FILE and FILE.d/*.conf (default %s)\n"
			    "  --socket PATH  listen here (default %s)\n"
			    "  --spool DIR    save traces here (default %s)\n"
			    "  --check        only check the config\n"
			    "  --private      serve the one client on standard input, as for ptctl record\n"
			    "  -h, --help     show this help\n"
			    "  --version      show the version\n";

static struct {
	char *config, *socket, *spool;
	bool only_checks, is_private;
} arguments;

static void take_path(char **argument, const char *path)
{
	struct ptbuf_error error;
	free(TAKE(*argument));
	if (expand_home(path, argument, &error) < 0) {
		tell_user("%s", error.message);
		exit(EXIT_USAGE);
	}
}

static void parse_arguments(int argc, char **argv)
{
	static const struct option options[] = {
		{ "config", required_argument, NULL, 'c' }, { "socket", required_argument, NULL, 's' },
		{ "spool", required_argument, NULL, 'd' },  { "check", no_argument, NULL, 'k' },
		{ "private", no_argument, NULL, 'p' },      { "help", no_argument, NULL, 'h' },
		{ "version", no_argument, NULL, 'V' },      { 0 },
	};

	for (int option; (option = getopt_long(argc, argv, ":h", options, NULL)) != -1;) {
		switch (option) {
		case 'c':
			take_path(&arguments.config, optarg);
			break;
		case 's':
			take_path(&arguments.socket, optarg);
			break;
		case 'd':
			take_path(&arguments.spool, optarg);
			break;
		case 'k':
			arguments.only_checks = true;
			break;
		case 'p':
			arguments.is_private = true;
			break;
		case 'h':
			printf(usage, installed_path(DEFAULT_CONFIG).text, installed_path(DEFAULT_SOCKET).text,
			       installed_path(DEFAULT_SPOOL).text);
			exit(EXIT_SUCCESS);
		case 'V':
			puts("ptd " PACKAGE_VERSION);
			exit(EXIT_SUCCESS);
		default:
			tell_user("%s %s: see ptd --help", argv[optind - 1],
				  option == ':' ? "needs a value" : "is not an option");
			exit(EXIT_USAGE);
		}
	}
	if (optind < argc) {
		tell_user("unexpected '%s': to record a command, use ptctl record", argv[optind]);
		exit(EXIT_USAGE);
	}
}

/* As in a container that an ordinary user runs, where root is the only user that there can be. */
static bool is_only_user(void)
{
	char map[256], *next = map;
	if (!read_text("/proc/self/uid_map", map, sizeof(map)))
		return false;
	unsigned long count = 0;
	for (int column = 0; column < 3; column++)
		count = strtoul(next, &next, 10);
	return count == 1 && strcmp(next, "\n") == 0;
}

static int find_helper_user(const char *name, struct helper_user *ret, struct ptbuf_error *error)
{
	bool is_default = strcmp(name, DEFAULT_HELPER_USER) == 0;
	if (geteuid() != 0)
		return 0;
	if (is_default && is_only_user()) {
		log_line(LOG_NOTICE,
			 "helper-user: root is the only user in this namespace, so root reads the programs");
		return 0;
	}
	const struct passwd *user = getpwnam(name);
	if (!user && !is_default)
		return FAIL(error, -ENOENT, "helper-user: there is no user '%s'", name);
	*ret = (struct helper_user){ .changes = true,
				     .uid = user ? user->pw_uid : OVERFLOW_ID,
				     .gid = user ? user->pw_gid : OVERFLOW_ID };
	return 0;
}

/* No error, since the group may be made later; and a ptd run by hand has no use for the default one. */
static void warn_of_missing_group(const char *name)
{
	if (strcmp(name, DEFAULT_GROUP) != 0 && !getgrnam(name))
		log_line(LOG_WARNING, "group: there is no group '%s', so it admits nobody", name);
}

static int on_reload(UNUSED sd_event_source *source, UNUSED const struct signalfd_siginfo *signal, void *context)
{
	struct session_manager *manager = context;
	struct ptbuf_error error;
	AUTO(config_clear) struct config config = { 0 };

	if (manager->is_closing)
		return 0;
	if (config_load(arguments.config, &config, &error) < 0 ||
	    configured_sessions_check(&config, true, &error) < 0) {
		log_line(LOG_ERR, "keeping the old config: %s", error.message);
		return 0;
	}
	sd_notify(0, "RELOADING=1");
	if (strcmp(config.socket, manager->config.socket) != 0 || strcmp(config.spool, manager->config.spool) != 0 ||
	    strcmp(config.helper_user, manager->config.helper_user) != 0)
		log_line(LOG_WARNING, "socket, spool and helper-user change only when ptd is restarted");
	config_clear(&manager->config);
	manager->config = TAKE_AND_SET(config, (struct config){ 0 });
	warn_of_missing_group(manager->config.group);
	configured_sessions_apply(manager);
	spool_trim(manager->spool);
	log_line(LOG_INFO, "reloaded the config");
	sd_notify(0, "READY=1");
	return 0;
}

static int on_terminate(UNUSED sd_event_source *source, UNUSED const struct signalfd_siginfo *signal, void *context)
{
	struct server *server = context;
	struct session_manager *manager = server->manager;
	server_hand_over(server);
	if (!manager->is_private)
		sd_notify(0, "STOPPING=1");
	sd_event_add_time_relative(manager->loop, NULL, CLOCK_MONOTONIC, CLOSING_SECONDS * NS_PER_S / NS_PER_US, 0,
				   NULL, NULL);
	manager_close(manager);
	return 0;
}

static int open_loop(struct server *server, struct ptbuf_error *error)
{
	struct session_manager *manager = server->manager;
	sigset_t blocked;
	sigemptyset(&blocked);
	sigaddset(&blocked, SIGTERM);
	sigaddset(&blocked, SIGINT);
	sigaddset(&blocked, SIGHUP);
	sigaddset(&blocked, SIGCHLD);
	sigprocmask(SIG_SETMASK, &blocked, NULL);
	signal(SIGCHLD, SIG_DFL);
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);

	/* Every mapped file is held open, and attaching takes descriptors for each thread on each CPU. */
	struct rlimit files;
	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });

	int r = sd_event_new(&manager->loop);
	if (r >= 0)
		r = sd_event_add_signal(manager->loop, NULL, SIGTERM, on_terminate, server);
	if (r >= 0)
		r = sd_event_add_signal(manager->loop, NULL, SIGINT, on_terminate, server);
	if (r >= 0 && !manager->is_private)
		r = sd_event_add_signal(manager->loop, NULL, SIGHUP, on_reload, manager);
	if (r >= 0 && !manager->is_private)
		r = sd_event_set_watchdog(manager->loop, true);
	return r < 0 ? FAIL(error, r, "cannot set up the event loop: %s", strerror(-r)) : 0;
}

static int open_private(struct server *server, struct ptbuf_error *error)
{
	log_silence();
	int r = config_defaults(&server->manager->config, error);
	return r < 0 ? r : server_adopt(server, STDIN_FILENO, error);
}

static int open_shared(struct server *server, struct ptbuf_error *error)
{
	struct session_manager *manager = server->manager;
	struct config *config = &manager->config;

	int r = config_load(arguments.config, config, error);
	if (r < 0)
		return r;
	warn_of_missing_group(config->group);
	r = find_helper_user(config->helper_user, &manager->files.helper, error);
	/* At boot a user may not be known yet, and that costs only their own session. */
	if (r >= 0)
		r = configured_sessions_check(config, arguments.only_checks, error);
	if (r < 0 || arguments.only_checks)
		return r;

	r = spool_open(manager->loop, arguments.spool ?: config->spool, config, &manager->spool, error);
	if (r >= 0)
		r = save_hooks_new(manager->loop, config, &manager->files.helper,
				   (struct signature_callback){ limit_on_signature, manager }, &manager->save_hooks,
				   error);
	if (r >= 0)
		r = server_listen(server, arguments.socket ?: config->socket, error);
	if (r < 0)
		return r;
	manager->files.cache_folder = spool_folder_fd(manager->spool);
	configured_sessions_apply(manager);
	resume_sessions(manager);
	log_line(LOG_INFO, "ready; saving traces to %s", spool_path(manager->spool));
	sd_notify(0, "READY=1");
	return 0;
}

int main(int argc, char **argv)
{
	parse_arguments(argc, argv);

	struct ptbuf_error error;
	AUTO(manager_clear)
	struct session_manager manager = { .is_private = arguments.is_private, .files.cache_folder = -1 };
	TAILQ_INIT(&manager.sessions);
	AUTO(server_close) struct server server = { .manager = &manager };

	int r = open_loop(&server, &error);
	if (r >= 0)
		r = manager.is_private ? open_private(&server, &error) : open_shared(&server, &error);
	if (r >= 0 && !arguments.only_checks && (r = sd_event_loop(manager.loop)) < 0)
		error_describe(&error, -r, "the event loop failed");
	if (r < 0)
		tell_user("%s", error.message);
	free(TAKE(arguments.config));
	free(TAKE(arguments.socket));
	free(TAKE(arguments.spool));
	return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
