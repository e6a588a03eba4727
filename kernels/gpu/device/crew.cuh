/* How threads share the middle axis of [outer, length, inner]. A crew has `across` threads side by side along `inner`,
 * times `down` that take turns along one chunk of `length`. Both are powers of two, and a block has whole crews. */
#pragma once

#include "kernels/gpu/device/kernel.cuh"

struct Crews {
    int64_t outer, length, inner, chunk, chunks, across, down;
};

struct Member {
    int across, down, turn;
    int64_t first, end; /* Its positions along the axis are first, first + down and so on. */
    int64_t origin;     /* The element at position 0. */
    int64_t result;     /* Its place in [outer, chunks, inner]. */
    bool leads;

    /* A thread with nothing to do has no positions, but must still take part in fold(). */
    Member(const Crews &crews) : across((int)crews.across), down((int)crews.down) {
        int size = across * down;
        int64_t crew = (int64_t)blockIdx.x * (BLOCK_THREADS / size) + threadIdx.x / size;
        int64_t strips = (crews.inner + across - 1) / across, piece = crew / strips;
        int64_t column = (crew - piece * strips) * across + threadIdx.x % across;
        int64_t outer = piece / crews.chunks, start = (piece - outer * crews.chunks) * crews.chunk;
        bool works = outer < crews.outer && column < crews.inner;
        turn = threadIdx.x % size / across;
        first = start + turn;
        end = !works ? 0 : start + crews.chunk < crews.length ? start + crews.chunk : crews.length;
        origin = outer * crews.length * crews.inner + column;
        result = piece * crews.inner + column;
        leads = works && turn == 0;
    }

    /* Combines the values of the threads that take turns, and gives each the result. */
    template <typename T, typename Combine> T fold(T value, Combine combine) const {
        __shared__ T shared[BLOCK_THREADS];
        shared[threadIdx.x] = value;
        __syncthreads();
        for (int half = down / 2; half > 0; half /= 2) {
            if (turn < half)
                shared[threadIdx.x] = combine(shared[threadIdx.x], shared[threadIdx.x + half * across]);
            __syncthreads();
        }
        value = shared[threadIdx.x - turn * across];
        __syncthreads();
        return value;
    }
};

#define FOR_EACH_POSITION(position, member) \
    for (int64_t position = (member).first; position < (member).end; position += (member).down)
