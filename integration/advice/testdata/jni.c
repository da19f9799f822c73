// The native methods of Leak.java.
#include <spawn.h>
#include <sys/wait.h>

extern char **environ;

int Java_Leak_spawn(void *env, void *class) {
	pid_t pid;
	char *args[] = {"/programs/child", 0};
	posix_spawn(&pid, args[0], 0, 0, args, environ);
	return pid;
}

void Java_Leak_waitpid(void *env, void *class, int pid) { waitpid(pid, 0, 0); }
