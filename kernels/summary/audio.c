#include <math.h>

#include "common/proto.h"
#include "kernels/array/access.h"
#include "kernels/summary/summary.h"

/* Little-endian, like the machines that flowd runs on. */
typedef struct WavHeader {
    char riff[4];
    uint32_t riff_size;
    char wave_and_format[8];
    uint32_t format_size;
    uint16_t codec, channels;
    uint32_t frames_per_second, bytes_per_second;
    uint16_t bytes_per_frame, bits_per_sample;
    char data[4];
    uint32_t data_size;
} WavHeader;

#define CODEC_PCM 1

typedef struct AudioOptions {
    int64_t max_clips;
    bool has_rate;
    float rate;
} AudioOptions;

static int audio_init(const OpNode *node, void *state, Status *status) {
    AudioOptions *options = state;
    if ((options->has_rate = attr_declared(node, "sample_rate")))
        options->rate = attr_float(node, "sample_rate");
    options->max_clips = attr_int(node, "max_outputs");
    return options->max_clips > 0 ? 0 : status_invalid(status, "max_outputs must be at least 1");
}

static int encode_wav(SummaryAudio *audio, const float *samples, Arena *arena, Status *status) {
    int64_t count = audio->frames * audio->channels;
    uint32_t rate = MAX(lrintf(audio->sample_rate), 1), frame = audio->channels * sizeof(int16_t);
    audio->encoded.len = sizeof(WavHeader) + count * sizeof(int16_t);
    WavHeader *header = arena_alloc(arena, audio->encoded.len, 1, status);
    if (!header)
        return -1;
    *header = (WavHeader){"RIFF", audio->encoded.len - 8, "WAVEfmt ", 16, CODEC_PCM, audio->channels,
                          rate,   rate * frame,           frame,      16, "data",    count * sizeof(int16_t)};
    int16_t *out = (int16_t *)(header + 1);
    for (int64_t i = 0; i < count; i++) {
        float scaled = roundf(samples[i] * 0x1p15F);
        out[i] = (int16_t)(isnan(scaled) ? 0 : CLAMP(scaled, INT16_MIN, INT16_MAX));
    }
    audio->encoded.data = (uint8_t *)header;
    audio->content_type = "audio/wav";
    return 0;
}

static int audio_summary_cpu(Call *call) {
    const AudioOptions *options = call->state;
    Tensor **in = summary_inputs(call);
    if (!options->has_rate && in[2]->count != 1)
        return call_invalid(call, "sample_rate must be a single value");
    float rate = options->has_rate ? options->rate : *(float *)in[2]->data;
    if (!(rate > 0 && rate < 0x1p32F))
        return call_invalid(call, "sample_rate must be positive and below 2^32, not %g", rate);
    const Shape *shape = &in[1]->shape;
    int64_t channels = shape->rank == 3 ? shape->dims[2] : shape->rank == 2;
    if (channels < 1 || channels > UINT16_MAX || shape->dims[1] * channels > INT32_MAX / 2)
        return call_invalid(
            call, "Audio must be [clips, frames] or [clips, frames, channels], with clips under 2 GiB, not %s",
            SHAPE_TEXT(shape));
    ARENA(arena);
    int64_t count = MIN(shape->dims[0], options->max_clips);
    SummaryValue **values = proto_new_list(&arena, summary_value, count, call->status);
    if (!values)
        return -1;
    TRY(summary_name_items(call, values, count, "audio", options->max_clips > 1, &arena));
    for (int64_t i = 0; i < count; i++) {
        SummaryAudio *audio = values[i]->audio = proto_new(&arena, summary_audio, call->status);
        if (!audio)
            return -1;
        values[i]->value_case = SUMMARY_VALUE__VALUE_AUDIO;
        audio->sample_rate = rate;
        audio->channels = channels;
        audio->frames = shape->dims[1];
        TRY(encode_wav(audio, (float *)in[1]->data + i * audio->frames * channels, &arena, call->status));
    }
    return call_output_summary(call, values, count);
}

OP_TABLE({"AudioSummary", "tag: string, tensor: float -> summary: string", "sample_rate: float; max_outputs: int = 3",
          OP_STATE(AudioOptions, audio_init), .cpu = audio_summary_cpu},
         {"AudioSummaryV2", "tag: string, tensor: float, sample_rate: float -> summary: string", "max_outputs: int = 3",
          OP_STATE(AudioOptions, audio_init), .cpu = audio_summary_cpu},
         {"WriteAudioSummary", WRITER_INPUTS "tag: string, tensor: float, sample_rate: float ->",
          "max_outputs: int = 3", OP_STATE(AudioOptions, audio_init), FILE_OP(audio_summary_cpu)}, );
