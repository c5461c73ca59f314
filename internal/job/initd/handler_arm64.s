#include "go_asm.h"
#include "textflag.h"

#define SYS_write 64

// The kernel calls a handler with the address of the siginfo in R1, which is
// also where write takes its buffer.
TEXT onTerm<>(SB), NOSPLIT|NOFRAME, $0
	MOVW ·termPipe(SB), R0
	MOVD $siginfo__size, R2
	MOVD $SYS_write, R8
	SVC
	RET

TEXT ·termHandler(SB), NOSPLIT, $0-8
	MOVD $onTerm<>(SB), R0
	MOVD R0, ret+0(FP)
	RET
