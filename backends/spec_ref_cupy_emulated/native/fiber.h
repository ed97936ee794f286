// A stack that can be left and resumed. Each CUDA thread has one.
#pragma once

#include <cstddef>

#if defined(__x86_64__) && !defined(EMULATOR_PORTABLE_FIBERS)

// swapcontext makes a system call for the signal mask, which is some 50 times slower than this.
extern "C" __attribute__((visibility("hidden"))) void emulator_switch(void** save, void* resume);
asm(R"(
  .pushsection .text
emulator_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rax
  jmp *%rax
  .popsection
)");

class Fiber {
 public:
  // `body` must never return.
  void prepare(char* stack, std::size_t bytes, void (*body)()) {
    void** top = reinterpret_cast<void**>(stack + bytes);
    top[-1] = nullptr;  // where a caller's return address would be, which aligns the stack
    top[-2] = reinterpret_cast<void*>(body);
    position_ = top - 2 - SAVED_REGISTERS;
  }
  void switch_to(Fiber& next) { emulator_switch(&position_, next.position_); }

 private:
  static constexpr int SAVED_REGISTERS = 6;
  void* position_;
};

#else

#include <ucontext.h>

class Fiber {
 public:
  void prepare(char* stack, std::size_t bytes, void (*body)()) {
    getcontext(&context_);
    context_.uc_stack.ss_sp = stack;
    context_.uc_stack.ss_size = bytes;
    context_.uc_link = nullptr;
    makecontext(&context_, body, 0);
  }
  void switch_to(Fiber& next) { swapcontext(&context_, &next.context_); }

 private:
  ucontext_t context_;
};

#endif
