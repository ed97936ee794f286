// Copies between views with any strides, converting between floating types on the way.

constexpr int MAX_AXES = 8;

// Innermost axis first; strides count elements.
struct Walk {
  long long length[MAX_AXES];
  long long destination_stride[MAX_AXES];
  long long source_stride[MAX_AXES];
};

// One thread per element. The launcher orders the axes so that the writes are the coalesced side.
template <class D, class S>
__global__ void __launch_bounds__(BLOCK)
    copy_strided(D* destination, const S* source, Walk walk, int axes, long long count) {
  long long rest = thread_in_grid();
  if (rest >= count) return;
#pragma unroll
  for (int axis = 0; axis < MAX_AXES; ++axis) {
    if (axis < axes) {
      const long long position = rest % walk.length[axis];
      rest /= walk.length[axis];
      destination += position * walk.destination_stride[axis];
      source += position * walk.source_stride[axis];
    }
  }
  *destination = narrow<D>(widen(*source));
}
