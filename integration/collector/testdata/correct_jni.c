// The native methods of Correct.java. They use nothing of what the JVM passes first.
#include <sys/wait.h>
#include <unistd.h>

int Java_Correct_start(void *env, void *class) {
	pid_t pid = fork();
	if (pid == 0)
		_exit(3);
	return pid;
}

int Java_Correct_await(void *env, void *class, int pid) {
	int status;
	return waitpid(pid, &status, 0) == pid ? WEXITSTATUS(status) : -1;
}
