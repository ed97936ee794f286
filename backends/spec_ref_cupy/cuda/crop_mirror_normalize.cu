// Crop, mirror and normalise uint8 (N, H, W, C).
//
// A group takes blockDim.x * V pixels of one output row. It stages their bytes in shared memory
// with 16-byte loads. Each thread then picks out pixels, mirrored on this side if need be, and
// makes C stores of V elements. The stores are most of the traffic, and stay in order.

struct Window { int image_height, image_width, top, left; Divisor height; int width; };

struct Scaling { float mean[3], inverse_std[3]; };

// Selects, where indexing an argument by a variable would copy it to local memory.
__device__ __forceinline__ float pick(const float (&values)[3], int channel) {
  return channel == 0 ? values[0] : channel == 1 ? values[1] : values[2];
}

// `tiles` is the groups that share a row.
template <class T, int V, int C, int CHANNELS_LAST>
__global__ void __launch_bounds__(BLOCK)
    crop_mirror_normalize(const unsigned char* images, const signed char* mirror, T* output,
                          Window window, Scaling scaling, Divisor tiles, int pitch, long long rows,
                          long long image_bytes) {
  long long row = blockIdx.x;
  const int column = static_cast<int>(divide(row, tiles)) * blockDim.x * V;
  long long n = row = row * blockDim.y + threadIdx.y;
  const int h = static_cast<int>(divide(n, window.height));
  const int pixels = row < rows ? least<int>(blockDim.x * V, window.width - column) : 0;
  // A flag moves the output and not the input, so the two loads do not wait for each other.
  const signed char flag = row < rows && mirror != nullptr ? mirror[n] : 0;

  const long long image_row = n * window.image_height + window.top + h;
  const long long start = (image_row * window.image_width + window.left + column) * C;
  // Whole aligned packs are copied, with a few bytes of the neighbours, but at the batch's two
  // ends.
  const int skew = (reinterpret_cast<unsigned long long>(images) + start) % 16;
  unsigned char* staged = dynamic_shared + threadIdx.y * pitch + skew;
#pragma unroll 1
  for (int at = 16 * int(threadIdx.x) - skew; pixels > 0 && at < pixels * C;
       at += 16 * blockDim.x) {
    if (start + at >= 0 && start + at + 16 <= image_bytes) {
      const auto words = reinterpret_cast<const unsigned*>(images + start + at);
      store(reinterpret_cast<unsigned*>(staged + at), load<4>(words));
    } else {
#pragma unroll 1
      for (int i = at < 0 ? 0 : at; i < least(at + 16, pixels * C); ++i)
        staged[i] = images[start + i];
    }
  }
  __syncthreads();

  const int first = flag ? window.width - column - pixels : column;
  const unsigned char* origin = staged + (flag ? (pixels - 1) * C : 0);
  const int direction = flag ? -1 : 1;
  float values[V];
#pragma unroll
  for (int k = 0; k < C; ++k) {
    const int own = (CHANNELS_LAST ? k * blockDim.x + threadIdx.x : threadIdx.x) * V;
    if (own >= pixels * (CHANNELS_LAST ? C : 1)) return;
#pragma unroll
    for (int i = 0; i < V; ++i) {
      // Spelt so that values C apart share their channel's constants.
      const int channel = CHANNELS_LAST ? (unsigned(own) + i % C) % C : k;
      const int pixel_start = CHANNELS_LAST ? own - channel + i : (own + i) * C;
      const float value = origin[direction * pixel_start + channel];
      values[i] = (value - pick(scaling.mean, channel)) * pick(scaling.inverse_std, channel);
    }
    const long long line = CHANNELS_LAST ? row : (n * C + k) * window.height.value + h;
    store_rounded(output + (line * window.width + first) * (CHANNELS_LAST ? C : 1) + own, values);
  }
}
