// A parent that spins inside a restartable sequence. The abort handler enters
// it again, and is itself all that lies outside.
#include <stddef.h>
#include <sys/rseq.h>
#include <unistd.h>

extern char begin[] __attribute__((visibility("hidden"))), past[] __attribute__((visibility("hidden")));
static struct rseq_cs section;

int main(void) {
	if (fork() == 0) _exit(7);
	if (__rseq_size == 0 || write(1, "ready\n", 6) != 6) return 1;
	section = (struct rseq_cs){.start_ip = (size_t)begin, .post_commit_offset = past - begin, .abort_ip = (size_t)past + 4};
	struct rseq *area = (void *)((char *)__builtin_thread_pointer() + __rseq_offset);
	__asm__ volatile(
#if defined(__x86_64__)
		"1: mov %1, %0\nbegin: pause\njmp begin\npast: .long %c2\njmp 1b"
#else
		"1: str %1, %0\nbegin: yield\nb begin\npast: .inst %2\nb 1b"
#endif
		: "=m"(area->rseq_cs) : "r"(&section), "i"(RSEQ_SIG));
}
