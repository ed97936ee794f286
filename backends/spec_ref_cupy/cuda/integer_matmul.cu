// The matrix product of integers, which cuBLAS lacks. A thread makes one result.
//
// Sums wrap round, and their low bits depend only on the operands' low bits. So unsigned arithmetic
// in the widest type serves every size and sign.

// The elements from one matrix to the next, from one result to the next, and from term to term.
struct Steps { long long matrix, result, term; };

template <class Sum>
__device__ __forceinline__ Sum element(const void* array, long long i, int size) {
  switch (size) {
    case 1: return static_cast<const unsigned char*>(array)[i];
    case 2: return static_cast<const unsigned short*>(array)[i];
    case 4: return static_cast<const unsigned*>(array)[i];
    default: return static_cast<const unsigned long long*>(array)[i];
  }
}

template <class Sum>
__global__ void __launch_bounds__(BLOCK)
    integer_matmul(const void* x, const void* other, const void* bias, void* y, long long count,
                   Divisor rows, Divisor columns, long long depth, Steps left, Steps right,
                   int size) {
  const long long result = thread_in_grid();
  if (result >= count) return;
  long long matrix = result;
  const long long column = divide(matrix, columns), row = divide(matrix, rows);
  const long long a = matrix * left.matrix + row * left.result;
  const long long b = matrix * right.matrix + column * right.result;
  Sum sum = bias ? element<Sum>(bias, column, size) : 0;
#pragma unroll 1
  for (long long k = 0; k < depth; ++k) {
    sum += element<Sum>(x, a + k * left.term, size) * element<Sum>(other, b + k * right.term, size);
  }
  switch (size) {
    case 1: static_cast<unsigned char*>(y)[result] = sum; break;
    case 2: static_cast<unsigned short*>(y)[result] = sum; break;
    case 4: static_cast<unsigned*>(y)[result] = sum; break;
    default: static_cast<unsigned long long*>(y)[result] = sum;
  }
}
