void multiply(const float* a, const float* b, float* c, int m, int n, int k) {
    for (int row = 0; row < m; ++row) {
        for (int col = 0; col < n; ++col) c[row * n + col] = 0;
        for (int i = 0; i < k; ++i)
            for (int col = 0; col < n; ++col) c[row * n + col] += a[row * k + i] * b[i * n + col];
    }
}
