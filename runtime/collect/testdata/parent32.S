// An i386 parent that needs no 32-bit C library.
	.globl _start
_start:	mov $2, %eax		// fork
	int $0x80
	test %eax, %eax
	jnz 1f
	mov $1, %eax		// exit
	int $0x80
1:	mov $4, %eax		// write
	mov $1, %ebx
	mov $ready, %ecx
	mov $6, %edx
	int $0x80
2:	mov $29, %eax		// pause
	int $0x80
	jmp 2b
ready:	.ascii "ready\n"
