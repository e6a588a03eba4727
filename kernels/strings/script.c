/* TensorFlow answers with ICU's numbers for scripts. GLib has the same data under other numbers. */
#include "kernels/kernel.h"
#include "kernels/parallel.h"
#include "kernels/strings/utf8.h"

#define CODE_WIDTH 5

/* ISO 15924 codes, in ICU's order. */
static const char codes[] =
    "Zyyy Zinh Arab Armn Beng Bopo Cher Copt Cyrl Dsrt Deva Ethi Geor Goth Grek Gujr Guru Hani Hang Hebr "
    "Hira Knda Kana Khmr Laoo Latn Mlym Mong Mymr Ogam Ital Orya Runr Sinh Syrc Taml Telu Thaa Thai Tibt "
    "Cans Yiii Tglg Hano Buhd Tagb Brai Cprt Limb Linb Osma Shaw Tale Ugar Hrkt Bugi Glag Khar Sylo Talu "
    "Tfng Xpeo Bali Batk Blis Brah Cham Cirt Cyrs Egyd Egyh Egyp Geok Hans Hant Hmng Hung Inds Java Kali "
    "Latf Latg Lepc Lina Mand Maya Mero Nkoo Orkh Perm Phag Phnx Plrd Roro Sara Syre Syrj Syrn Teng Vaii "
    "Visp Xsux Zxxx Zzzz Cari Jpan Lana Lyci Lydi Olck Rjng Saur Sgnw Sund Moon Mtei Armi Avst Cakm Kore "
    "Kthi Mani Phli Phlp Phlv Prti Samr Tavt Zmth Zsym Bamu Lisu Nkgb Sarb Bass Dupl Elba Gran Kpel Loma "
    "Mend Merc Narb Nbat Palm Sind Wara Afak Jurc Mroo Nshu Shrd Sora Takr Tang Wole Hluw Khoj Tirh Aghb "
    "Mahj Ahom Hatr Modi Mult Pauc Sidd Adlm Bhks Marc Newa Osge Hanb Jamo Zsye Gonm Soyo Zanb Dogr Gong "
    "Maka Medf Rohg Sogd Sogo Elym Hmnp Nand Wcho Chrs Diak Kits Yezi Cpmn Ougr Tnsa Toto Vith Kawi Nagm ";

typedef struct Numbers {
    int32_t of_script[256];
} Numbers;

static int numbers_init(const OpNode *node, void *state, Status *status) {
    Numbers *numbers = state;
    for (size_t i = 0; i < G_N_ELEMENTS(numbers->of_script); i++)
        numbers->of_script[i] = (int32_t)(strstr(codes, "Zzzz") - codes) / CODE_WIDTH;
    for (int32_t number = 0; number < (int32_t)sizeof codes / CODE_WIDTH; number++) {
        uint32_t code;
        memcpy(&code, codes + number * CODE_WIDTH, sizeof code);
        GUnicodeScript script = g_unicode_script_from_iso15924(GUINT32_FROM_BE(code));
        if (script != G_UNICODE_SCRIPT_UNKNOWN && (size_t)script < G_N_ELEMENTS(numbers->of_script))
            numbers->of_script[script] = number;
    }
    return 0;
}

static void script_range(void *context, int64_t begin, int64_t end) {
    const Call *call = context;
    const Numbers *numbers = call->state;
    const gunichar *in = call->in[0]->data;
    int32_t *out = call->out[0]->data;
    for (int64_t i = begin; i < end; i++)
        out[i] = in[i] > CHARACTER_MAX ? -1 : numbers->of_script[(uint8_t)g_unichar_get_script(in[i])];
}

static int script_cpu(Call *call) {
    if (!call_output(call, 0, &call->in[0]->shape))
        return -1;
    parallel_for(call->in[0]->count, 3, script_range, call);
    return 0;
}

OP_TABLE({"UnicodeScript", "input: int32 -> output: int32", OP_STATE(Numbers, numbers_init), .cpu = script_cpu}, );
