/* The optimisers and what they are given. A GPU compiles this too. */
#pragma once

/* X(name, number of variables) */
#define OPTIMIZERS(X) \
    X(gradient_descent, 1) \
    X(proximal_gradient_descent, 1) \
    X(momentum, 2) \
    X(keras_momentum, 2) \
    X(adagrad, 2) \
    X(proximal_adagrad, 2) \
    X(adagrad_da, 3) \
    X(adadelta, 3) \
    X(adam, 3) \
    X(amsgrad, 4) \
    X(adamax, 3) \
    X(rms_prop, 3) \
    X(centered_rms_prop, 4) \
    X(ftrl, 3) \
    X(ftrl_square_root, 3) \
    X(add_sign, 2) \
    X(power_sign, 2)

#define OPTIMIZER_MAX_VARIABLES 4

#define OPTIMIZER_ENUMERATOR(name, variables) OPTIMIZER_##name,
typedef enum Optimizer { OPTIMIZERS(OPTIMIZER_ENUMERATOR) OPTIMIZER_COUNT } Optimizer;

/* The scalar inputs and bool attributes of all optimisers, by their names in the signatures. An op's others are 0. */
#define SETTINGS(X) \
    X(lr) \
    X(alpha) \
    X(momentum) \
    X(rho) \
    X(epsilon) \
    X(beta) \
    X(beta1) \
    X(beta2) \
    X(beta1_power) \
    X(beta2_power) \
    X(l1) \
    X(l2) \
    X(l2_shrinkage) \
    X(lr_power) \
    X(global_step) \
    X(sign_decay) \
    X(logbase) \
    X(use_nesterov) \
    X(update_slots) \
    X(multiply_linear_by_lr)

#define SETTING_ENUMERATOR(name) SETTING_##name,
typedef enum Setting { SETTINGS(SETTING_ENUMERATOR) SETTING_COUNT } Setting;
