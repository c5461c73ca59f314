#include "go_asm.h"
#include "textflag.h"

#define SYS_write 1

// The kernel calls a handler with the address of the siginfo in SI, which is
// also where write takes its buffer.
TEXT onTerm<>(SB), NOSPLIT|NOFRAME, $0
	MOVL ·termPipe(SB), DI
	MOVL $siginfo__size, DX
	MOVL $SYS_write, AX
	SYSCALL
	RET

TEXT ·termHandler(SB), NOSPLIT, $0-8
	LEAQ onTerm<>(SB), AX
	MOVQ AX, ret+0(FP)
	RET
