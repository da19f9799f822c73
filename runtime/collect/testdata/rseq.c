// A parent of argv[1] children that spins inside a restartable sequence. The
// abort handler enters it again, and is itself all that lies outside.
//
// The kernel clears rseq_cs whenever it interrupts the thread. So a thread that
// finds it clear inside the sequence was interrupted there, and not aborted.
#include <stddef.h>
#include <stdlib.h>
#include <sys/rseq.h>
#include <unistd.h>

extern char begin[] __attribute__((visibility("hidden"))), past[] __attribute__((visibility("hidden")));
static struct rseq_cs section;

int main(int argc, char **argv) {
	for (int n = argc > 1 ? atoi(argv[1]) : 0; n > 0; n--)
		if (fork() == 0) _exit(7);
	if (__rseq_size == 0 || write(1, "ready\n", 6) != 6) return 1;
	section = (struct rseq_cs){.start_ip = (size_t)begin, .post_commit_offset = past - begin, .abort_ip = (size_t)past + 4};
	struct rseq *area = (void *)((char *)__builtin_thread_pointer() + __rseq_offset);
	size_t seen;
	__asm__ volatile(
#if defined(__x86_64__)
		"1: mov %2, %0\nbegin: pause\nmov %0, %1\ntest %1, %1\njnz begin\njmp 2f\npast: .long %c3\njmp 1b\n2:"
#else
		"1: str %2, %0\nbegin: yield\nldr %1, %0\ncbnz %1, begin\nb 2f\npast: .inst %3\nb 1b\n2:"
#endif
		: "+m"(area->rseq_cs), "=&r"(seen) : "r"(&section), "i"(RSEQ_SIG) : "cc", "memory");
	if (write(1, "not aborted\n", 12) == 12) pause();
	return 1;
}
