/* The targets that parse bytes in memory. Where a format can be written too, what was read must survive that. */
#include "ctl/npy.h"
#include "daemon/settings.h"
#include "kernels/parse/example.h"
#include "kernels/tensor-proto.h"
#include "tests/fuzz/target.h"

static void check_cluster(Cluster *taken) {
    _unref_ Cluster *cluster = taken;
    const ClusterDef *def = cluster ? cluster_to_proto(cluster, &edit_arena, &edit_status) : NULL;
    _unref_ Cluster *again = def ? cluster_from_proto(def, &edit_status) : NULL;
    if (def && (!again || !cluster_equal(cluster, again)))
        g_error("Finding: a cluster changes on its way to a peer");
}

/* With a cluster on the command line, flowd.conf cannot make it read another file. */
static void read_config(const uint8_t *data, size_t size) {
    const char *text = edit_copy(data, size, size + 1);
    check_cluster(cluster_from_spec(text, &edit_status));
    Identity self = {.index = -1};
    check_cluster(tf_config_parse(text, size, "TF_CONFIG", &self, &edit_status));
    g_free(self.job);
    const ClusterDef *def = target_decode(&cluster_def__descriptor, data, size);
    check_cluster(def ? cluster_from_proto(def, &edit_status) : NULL);

    target_write_file("flowd.conf", data, size);
    char *argv[] = {"flowd", "--config=flowd.conf", "--cluster_spec=my-job|a:1;b:1", "--job_name=my-job", NULL};
    _cleanup_(settings_clear) Settings settings = {0};
    settings_load(&settings, argv, &edit_status);
}

static void read_tensor(const uint8_t *data, size_t size) {
    tensor_unref(tensor_parse(data, size, &edit_status));
    const TensorProto *proto = target_decode(&tensor_proto__descriptor, data, size);
    _cleanup_(tensor_unrefp) Tensor *tensor = proto ? tensor_from_proto(proto, &edit_status) : NULL;
    _unref_ String *first = tensor ? tensor_serialize(tensor, &edit_status) : NULL;
    if (!first)
        return;
    STATUS(status);
    _cleanup_(tensor_unrefp) Tensor *again = tensor_parse(first->data, first->size, &status);
    _unref_ String *second = again ? tensor_serialize(again, &status) : NULL;
    if (second ? !span_equal(span_of_string(first), span_of_string(second)) : status.code != STATUS_RESOURCE_EXHAUSTED)
        g_error("Finding: a tensor changes when it is written and read: %s", status.message ?: "");
}

static void parse_feature(const Tensor *serialized, const Feature *feature) {
    ParsedFeature parsed = {0};
    if (examples_parse(serialized, NULL, feature, 1, &parsed, &edit_status) == 0)
        parsed_features_clear(&parsed, 1);
}

/* The keys are those of the interop tests, whose examples are the seeds. */
static void read_example(const uint8_t *data, size_t size) {
    static const DType types[] = {DT_FLOAT, DT_INT64, DT_STRING};
    static const char *const keys[] = {"sparse f", "sparse i", "sparse s"};
    Tensor *serialized = edit_require(edit_tensor(DT_STRING, size % 2 ? SHAPE() : SHAPE(2)));
    for (int64_t i = 0; i < serialized->count; i++)
        tensor_set_string(serialized, i, data, size, &edit_status);
    for (size_t i = 0; i < G_N_ELEMENTS(types); i++) {
        Tensor *padding = edit_require(edit_tensor(types[i], SHAPE()));
        memset(padding->data, 0, tensor_bytes(padding));
        for (FeatureForm form = FEATURE_SPARSE; form <= FEATURE_RAGGED; form++) {
            Feature feature = {{keys[i], strlen(keys[i])}, form, types[i], DT_INT32, SHAPE(SHAPE_UNKNOWN), padding};
            parse_feature(serialized, &feature);
            feature.shape = SHAPE();
            parse_feature(serialized, &feature);
            feature.is_list = feature.may_be_absent = true;
            parse_feature(serialized, &feature);
        }
    }
}

static void read_npy(const uint8_t *data, size_t size) {
    g_autofree uint8_t *copy = g_memdup2(data, size);
    Array array, again;
    ProtobufCBinaryData file;
    if (npy_decode((ProtobufCBinaryData){size, copy}, &edit_arena, &array, &edit_status) < 0)
        return;
    json_decref(array_to_json(&array));
    if (npy_encode(&array, &edit_arena, &file, &edit_status) == 0 &&
        (npy_decode(file, &edit_arena, &again, &edit_status) < 0 || again.dtype != array.dtype ||
         again.count != array.count))
        g_error("Finding: an array changes when it is written and read");
}

const Target config_target = {"config", read_config};
const Target tensor_target = {"tensor", read_tensor};
const Target example_target = {"example", read_example};
const Target npy_target = {"npy", read_npy};
