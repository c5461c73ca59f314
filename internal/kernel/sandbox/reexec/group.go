package reexec

/*
#include <signal.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

// The server runs itself again, through /proc/self, as libcontainer's setup
// process and as the copy helper. It forks them with signals blocked (see package
// sigmask), but the Go runtime would unblock those and die of one that is pending.
// So this runs first, also ahead of nsenter's constructor. It leaves the server's
// process group, discards what has arrived meanwhile, and clears the mask so that
// no container inherits it.
__attribute__((constructor(101))) static void leave_process_group(void) {
	static const char self[] = "/proc/self/";
	const char *path = (const char *)getauxval(AT_EXECFN);
	sigset_t set;
	sigprocmask(SIG_SETMASK, NULL, &set);
	if (path == NULL || strncmp(path, self, strlen(self)) != 0 || !sigismember(&set, SIGUSR2))
		return;
	setpgid(0, 0);
	sigpending(&set);
	for (int number = 1; number < NSIG; number++)
		if (sigismember(&set, number) == 1)
			signal(number, signal(number, SIG_IGN)); // ignoring a signal discards it
	sigemptyset(&set);
	sigprocmask(SIG_SETMASK, &set, NULL);
}
*/
import "C"
