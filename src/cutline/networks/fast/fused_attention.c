/* One step of additive attention, forwards and backwards, for all the captions still running.
 *
 * Eager torch writes a (C, L, k) tensor for each of the sum, the norm and the tanh, and keeps them
 * for the backward pass. Here a location's k channels never leave the first-level cache, the
 * backward pass computes them again, and an image's captions read one copy of its keys.
 *
 * Compiled with these defined: K attention channels, G heads, Q context channels, and NORMED,
 * which is 1 for COMIC's layer norm and tanh, or 0 for Show, Attend and Tell's ReLU.
 *
 * `order` lists the C captions image by image, and `images` gives each caption's image. Going
 * backwards each thread takes a range of locations, so no two add to the same key's gradient.
 */
#include <math.h>
#include <stdint.h>

#define KEY_SLICE (K / G)
#define VALUE_SLICE (Q / G)
#define NORM_EPSILON 1e-5f

typedef const float *restrict In;
typedef float *restrict Out;
typedef const int64_t *Indices;

/* Lambert's continued fraction, nine terms deep: within 1e-5, and unlike tanhf it vectorises. */
static inline float activation(float x) {
    if (!NORMED) return x < 0 ? 0 : x;
    x = x > 6.3f ? 6.3f : x;
    x = x < -6.3f ? -6.3f : x;
    float s = x * x;
    return x * (34459425.f + s * (4729725.f + s * (135135.f + s * (990.f + s)))) /
           (34459425.f + s * (16216200.f + s * (945945.f + s * (13860.f + s * 45.f))));
}

/* x = key + query, less its mean. Returns what then scales it to unit variance. */
static inline float summed(In key, In query, Out x) {
    float total = 0, squares = 0;
    for (int i = 0; i < K; i++) total += x[i] = key[i] + query[i];
    if (!NORMED) return 1;
    float mean = total / K;
    for (int i = 0; i < K; i++) {
        x[i] -= mean;
        squares += x[i] * x[i];
    }
    return 1 / sqrtf(squares / K + NORM_EPSILON);
}

/* vectors (3, K): the score's, and the norm's gain and bias. scores (C, G, L). */
void score(int threads, int C, int L, Indices order, Indices images, In keys, In vectors,
           In queries, Out scores) {
    In v = vectors, gain = vectors + K, bias = vectors + 2 * K;
#pragma omp parallel for num_threads(threads)
    for (int at = 0; at < C; at++) {
        int64_t c = order[at];
        float x[K];
        for (int l = 0; l < L; l++) {
            float scale = summed(keys + (images[c] * L + l) * K, queries + c * K, x);
            for (int i = 0; i < K; i++)
                x[i] = v[i] * activation(NORMED ? x[i] * scale * gain[i] + bias[i] : x[i]);
            for (int g = 0; g < G; g++) {
                float total = 0;
                for (int i = 0; i < KEY_SLICE; i++) total += x[g * KEY_SLICE + i];
                scores[(c * G + g) * L + l] = total;
            }
        }
    }
}

static inline void location_backward(In key, In query, In vectors, In d_channels, Out d_key,
                                     Out d_query, Out d_vectors) {
    In v = vectors, gain = vectors + K, bias = vectors + 2 * K;
    float x[K], d[K], scale = summed(key, query, x), mean = 0, along = 0;
    for (int i = 0; i < K; i++) {
        x[i] *= scale;
        float y = activation(NORMED ? x[i] * gain[i] + bias[i] : x[i]);
        float slope = NORMED ? 1 - y * y : y > 0 ? 1.f : 0.f;
        d_vectors[i] += d_channels[i] * y;
        d[i] = d_channels[i] * v[i] * slope;
        if (NORMED) {
            d_vectors[K + i] += d[i] * x[i];
            d_vectors[2 * K + i] += d[i];
            d[i] *= gain[i];
            mean += d[i];
            along += d[i] * x[i];
        }
    }
    mean /= K, along /= K;
    for (int i = 0; i < K; i++) {
        float d_sum = NORMED ? scale * (d[i] - mean - x[i] * along) : d[i];
        d_key[i] += d_sum;
        d_query[i] += d_sum;
    }
}

/* Adds to d_keys, and to each thread's own d_queries (threads, C, K) and d_vectors. */
void score_backward(int threads, int C, int L, Indices order, Indices images, In keys, In vectors,
                    In queries, In d_scores, Out d_keys, Out d_queries, Out d_vectors) {
#pragma omp parallel for num_threads(threads)
    for (int64_t t = 0; t < threads; t++)
        for (int at = 0; at < C; at++)
            for (int l = t * L / threads; l < (t + 1) * L / threads; l++) {
                int64_t c = order[at], place = (images[c] * L + l) * K;
                float d_channels[K];
                for (int g = 0; g < G; g++)
                    for (int i = 0; i < KEY_SLICE; i++)
                        d_channels[g * KEY_SLICE + i] = d_scores[(c * G + g) * L + l];
                location_backward(keys + place, queries + c * K, vectors, d_channels,
                                  d_keys + place, d_queries + (t * C + c) * K,
                                  d_vectors + t * 3 * K);
            }
}

/* Each head's weighted sum of its own slice of the values. weights (C, G, L), contexts (C, Q). */
void weigh(int threads, int C, int L, Indices order, Indices images, In values, In weights,
           Out contexts) {
#pragma omp parallel for num_threads(threads)
    for (int at = 0; at < C; at++) {
        int64_t c = order[at];
        float context[Q] = {0};
        for (int l = 0; l < L; l++)
            for (int g = 0; g < G; g++) {
                In value = values + (images[c] * L + l) * Q + g * VALUE_SLICE;
                float weight = weights[(c * G + g) * L + l];
                for (int i = 0; i < VALUE_SLICE; i++)
                    context[g * VALUE_SLICE + i] += weight * value[i];
            }
        for (int i = 0; i < Q; i++) contexts[c * Q + i] = context[i];
    }
}

/* Adds to d_values, unless that is null: a frozen encoder's features need none. */
void weigh_backward(int threads, int C, int L, Indices order, Indices images, In values,
                    In weights, In d_contexts, Out d_weights, Out d_values) {
#pragma omp parallel for num_threads(threads)
    for (int64_t t = 0; t < threads; t++)
        for (int at = 0; at < C; at++)
            for (int l = t * L / threads; l < (t + 1) * L / threads; l++)
                for (int g = 0; g < G; g++) {
                    int64_t c = order[at], place = (images[c] * L + l) * Q + g * VALUE_SLICE;
                    In d_context = d_contexts + c * Q + g * VALUE_SLICE;
                    float total = 0, weight = weights[(c * G + g) * L + l];
                    for (int i = 0; i < VALUE_SLICE; i++) total += d_context[i] * values[place + i];
                    d_weights[(c * G + g) * L + l] = total;
                    if (d_values)
                        for (int i = 0; i < VALUE_SLICE; i++)
                            d_values[place + i] += weight * d_context[i];
                }
}
