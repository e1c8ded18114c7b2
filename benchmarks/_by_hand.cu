// Three of the workloads as one would write them in CUDA, a thread for each element.

#define ELEMENT                                                         \
    const long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x; \
    if (i >= n) return

extern "C" __global__ void mandelbrot(const float* xs, const float* ys, int* counts, long long n) {
    ELEMENT;
    const float x = xs[i], y = ys[i];
    float re = 0, im = 0;
    int count = 0;
    for (; re * re + im * im <= 4 && count < 512; count++) {
        const float next = re * re - im * im + x;
        im = 2 * re * im + y;
        re = next;
    }
    counts[i] = count;
}

extern "C" __global__ void kepler(const double* means, const double* eccentricities, double* anomalies, long long n) {
    ELEMENT;
    const double mean = means[i], eccentricity = eccentricities[i];
    double anomaly = eccentricity < 0.8 ? mean : 3.141592653589793, change = 1;
    for (int count = 0; fabs(change) > 1e-12 && count < 50; count++) {
        double sine, cosine;
        sincos(anomaly, &sine, &cosine);
        change = (anomaly - eccentricity * sine - mean) / (1 - eccentricity * cosine);
        anomaly -= change;
    }
    anomalies[i] = anomaly;
}

extern "C" __global__ void collatz(const long long* starts, int* counts, long long n) {
    ELEMENT;
    int count = 0;
    for (long long value = starts[i]; value != 1; count++) value = value & 1 ? 3 * value + 1 : value >> 1;
    counts[i] = count;
}
