#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

extern char **environ;

int main(void) {
	char *args[] = {"/programs/child", 0};
	for (int i = 0; i < 4; i++) {
		pid_t pid = fork();
		if (pid == 0)
			execv(args[0], args);
		waitpid(pid, 0, 0); // FIX

		posix_spawn(&pid, args[0], 0, 0, args, environ);
		kill(pid, SIGKILL);
		waitpid(pid, 0, 0); // FIX

		FILE *output = popen(args[0], "r");
		pclose(output); // FIX
	}
	puts("done");
	fflush(stdout);
	sleep(3600);
}
