// Views with any strides. The launcher merges and orders their axes.

constexpr int MAX_AXES = 8;

// Up to three arrays, walked together. Innermost axis first; strides count elements.
struct Walk {
  Divisor length[MAX_AXES];
  long long first_stride[MAX_AXES], second_stride[MAX_AXES], third_stride[MAX_AXES];
  long long count;
  int axes;
};

// The launcher has checked that the walk has at most AXES.
template <int AXES = MAX_AXES> struct Offsets {
  long long first = 0, second = 0, third = 0;

  __device__ __forceinline__ Offsets(const Walk& walk, long long element) {
#pragma unroll
    for (int axis = 0; axis < AXES; ++axis) {
      if (axis >= walk.axes) break;
      const long long position = divide(element, walk.length[axis]);
      first += position * walk.first_stride[axis];
      second += position * walk.second_stride[axis];
      third += position * walk.third_stride[axis];
    }
  }
};
