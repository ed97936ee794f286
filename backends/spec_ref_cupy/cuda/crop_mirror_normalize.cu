// Crop, mirror and normalise uint8 (N, H, W, C).
//
// A group takes blockDim.x * V pixels of one output row. It stages their bytes in shared memory
// with 16-byte loads. Each thread then picks out pixels, mirrored on this side if need be, and
// makes C stores of V elements. The stores are most of the traffic, and stay in order.

struct Window { int image_height, image_width, top, left, height, width; };

struct Scaling { float mean[3], inverse_std[3]; };

// Selects, where indexing an argument by a variable would copy it to local memory.
__device__ __forceinline__ float pick(const float (&values)[3], int channel) {
  return channel == 0 ? values[0] : channel == 1 ? values[1] : values[2];
}

template <class T, int V, int C>
__global__ void __launch_bounds__(BLOCK)
    crop_mirror_normalize(const unsigned char* images, const signed char* mirror, T* output,
                          Window window, Scaling scaling, int channels_last, int tiles, int pitch,
                          long long rows, long long image_bytes) {
  const long long row = static_cast<long long>(blockIdx.x / tiles) * blockDim.y + threadIdx.y;
  const long long n = row / window.height;
  const int h = static_cast<int>(row - n * window.height);
  const int first = blockIdx.x % tiles * blockDim.x * V;
  const int pixels = row < rows ? least<int>(blockDim.x * V, window.width - first) : 0;
  const bool flipped = row < rows && mirror != nullptr && mirror[n] != 0;

  const int column = window.left + (flipped ? window.width - first - pixels : first);
  const long long image_row = n * window.image_height + window.top + h;
  const long long start = (image_row * window.image_width + column) * C;
  // Whole aligned packs are copied, with a few bytes of the neighbours, but at the batch's two
  // ends.
  const int skew = (reinterpret_cast<unsigned long long>(images) + start) % 16;
  unsigned char* staged = dynamic_shared + threadIdx.y * pitch + skew;
  for (int at = 16 * int(threadIdx.x) - skew; pixels > 0 && at < pixels * C;
       at += 16 * blockDim.x) {
    if (start + at >= 0 && start + at + 16 <= image_bytes) {
      store(staged + at, load<16>(images + start + at));
    } else {
      for (int i = at < 0 ? 0 : at; i < least(at + 16, pixels * C); ++i)
        staged[i] = images[start + i];
    }
  }
  __syncthreads();

  const auto normalized = [&](int pixel, int channel) {
    const float value = staged[(flipped ? pixels - 1 - pixel : pixel) * C + channel];
    return (value - pick(scaling.mean, channel)) * pick(scaling.inverse_std, channel);
  };
  float values[V];
#pragma unroll
  for (int k = 0; k < C; ++k) {
    if (channels_last) {
      const int element = (k * blockDim.x + threadIdx.x) * V;
      if (element >= pixels * C) return;
#pragma unroll
      for (int i = 0; i < V; ++i) values[i] = normalized((element + i) / C, (element + i) % C);
      store_rounded(output + (row * window.width + first) * C + element, values);
    } else {
      const int pixel = threadIdx.x * V;
      if (pixel >= pixels) return;
#pragma unroll
      for (int i = 0; i < V; ++i) values[i] = normalized(pixel + i, k);
      const long long output_row = (n * C + k) * window.height + h;
      store_rounded(output + output_row * window.width + first + pixel, values);
    }
  }
}
