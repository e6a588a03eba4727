/* Odd values, and changes to a graph that keep it fit to run. All are part of the current edit. */
#pragma once

#include "tests/fuzz/edit.h"

/* libFuzzer's own changes to bytes. */
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t max_size);

void choices_seed(unsigned seed);
/* 0 if `count` is. */
size_t choose(size_t count);
#define ONE_IN(count) (choose(count) == 0)
#define CHOOSE_FROM(array) (array)[choose(G_N_ELEMENTS(array))]

/* Each of these is near what it is given, or small, or at the edge of a type's range. */
int64_t odd_integer(int64_t near);
int64_t odd_size(int64_t near);
double odd_real(double near);
ProtobufCBinaryData odd_bytes(ProtobufCBinaryData near);
Shape odd_shape(const Shape *near);

/* These return NULL if the result would be large. */
Tensor *odd_tensor(DType dtype);
/* Elements keep their places as far as they can, and repeat. */
Tensor *tensor_refitted(const Tensor *tensor, DType dtype, const Shape *shape);
void tensor_change_element(Tensor *tensor);

/* Gives the node's attribute another value. `kind` is as in the op's signature. */
void mutate_attribute(const GraphDef *graph, NodeDef *node, const AttrDef *declared);
/* Lets that draw on the node's values too. */
void remember_attributes(const NodeDef *node);

void mutate_graph(GraphDef *graph);
/* Changes an edge or an op, also within a function, whether or not the types then fit. */
void mutate_wiring(GraphDef *graph);
