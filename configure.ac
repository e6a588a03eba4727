AC_INIT([flowd], [0.1.0])
AC_CONFIG_SRCDIR([kernels/op.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AC_SUBST([ARFLAGS], [cr])
AM_PROG_AR
AC_PROG_RANLIB
AC_CANONICAL_HOST
AM_CONDITIONAL([X86_64], [test "$host_cpu" = x86_64])

AC_DEFUN([FLOWD_REQUIRE_PROGRAM], [
  AC_PATH_PROG([$1], [$2])
  AS_IF([test -z "$$1"], [AC_MSG_ERROR([$2 is missing; ./bootstrap installs it])])])
FLOWD_REQUIRE_PROGRAM([PROTOC_C], [protoc-c])
FLOWD_REQUIRE_PROGRAM([SCDOC], [scdoc])

PKG_CHECK_MODULES([BASE], [glib-2.0 >= 2.68 libprotobuf-c >= 1.4])
PKG_CHECK_MODULES([SYSTEMD], [libsystemd])
PKG_CHECK_MODULES([JANSSON], [jansson])
PKG_CHECK_MODULES([SMARTCOLS], [smartcols])
PKG_CHECK_MODULES([SQLITE], [sqlite3])
PKG_CHECK_MODULES([CHECK], [check])

AC_DEFUN([FLOWD_REQUIRE_LIBRARY], [
  AC_CHECK_LIB([$1], [$2], [:], [AC_MSG_ERROR([lib$1 is missing; ./bootstrap installs it])])])
# grpc.pc lists every Abseil library, which only C++ callers need.
FLOWD_REQUIRE_LIBRARY([grpc], [grpc_server_add_channel_from_fd])
FLOWD_REQUIRE_LIBRARY([crypto], [X509_verify_cert])
AC_SUBST([GRPC_LIBS], ["-lgrpc -lgpr -lcrypto"])
FLOWD_REQUIRE_LIBRARY([dnnl], [dnnl_primitive_execute])
FLOWD_REQUIRE_LIBRARY([blis], [cblas_dgemm])
FLOWD_REQUIRE_LIBRARY([acl], [acl_set_fd])
FLOWD_REQUIRE_LIBRARY([isal], [crc32_iscsi])
FLOWD_REQUIRE_LIBRARY([pcre2-8], [pcre2_compile_8])
FLOWD_REQUIRE_LIBRARY([png], [png_image_write_to_memory])
FLOWD_REQUIRE_LIBRARY([jpeg], [jpeg_mem_src])
FLOWD_REQUIRE_LIBRARY([z], [inflate])
FLOWD_REQUIRE_LIBRARY([zstd], [ZSTD_decompressStream])
FLOWD_REQUIRE_LIBRARY([sodium], [crypto_shorthash_siphash24])
# util::Fingerprint64; the library has no C names.
FLOWD_REQUIRE_LIBRARY([farmhash], [_ZN4util13Fingerprint64EPKcm])
# Loaded at run time, by a task that serves metrics.
FLOWD_REQUIRE_LIBRARY([microhttpd], [MHD_start_daemon])

AC_ARG_WITH([cuda],
  AS_HELP_STRING([--with-cuda@<:@=DIR@:>@], [build the GPU module with the CUDA toolkit in DIR (/usr/local/cuda)]),
  [], [with_cuda=check])
have_cuda=no
AS_IF([test "$with_cuda" != no], [
  AS_CASE([$with_cuda], [yes|check], [cuda_dir=/usr/local/cuda], [cuda_dir=$with_cuda])
  AC_SUBST([CUDA_CFLAGS], ["-isystem $cuda_dir/include"])
  # A RUNPATH, which LD_LIBRARY_PATH overrides.
  AC_SUBST([CUDA_LIBS],
    ["-L$cuda_dir/lib64 -Wl,--enable-new-dtags,-rpath,$cuda_dir/lib64 -lcudnn -lcublasLt -lnccl -lnvrtc -lcudart"])
  AC_MSG_CHECKING([for CUDA 13 with cuBLAS, NVRTC, NCCL and cuDNN 9 in $cuda_dir])
  saved_CPPFLAGS=$CPPFLAGS saved_LIBS=$LIBS
  CPPFLAGS="$CPPFLAGS $CUDA_CFLAGS" LIBS="$CUDA_LIBS $LIBS"
  AC_LINK_IFELSE([AC_LANG_PROGRAM([[
    #include <cublasLt.h>
    #include <cudnn.h>
    #include <nccl.h>
    #include <nvrtc.h>
    _Static_assert(CUDART_VERSION >= 13000 && CUDNN_MAJOR >= 9 && NCCL_VERSION_CODE >= 22700, "too old");
    ]], [[return cudaDeviceReset() + cublasLtGetVersion() + cudnnGetVersion() + nvrtcVersion(0, 0);]])],
    [have_cuda=yes])
  CPPFLAGS=$saved_CPPFLAGS LIBS=$saved_LIBS
  AC_MSG_RESULT([$have_cuda])
  AS_IF([test "$have_cuda" = no && test "$with_cuda" != check],
    [AC_MSG_ERROR([--with-cuda needs CUDA 13 with cuBLAS, NVRTC, NCCL and cuDNN 9 in $cuda_dir; see config.log])])])
AM_CONDITIONAL([CUDA], [test "$have_cuda" = yes])

AC_ARG_ENABLE([werror], AS_HELP_STRING([--enable-werror], [treat compiler warnings as errors]))
AS_IF([test "$enable_werror" = yes], [AC_SUBST([WERROR_CFLAGS], [-Werror])])
AC_ARG_ENABLE([sanitizers], AS_HELP_STRING([--enable-sanitizers], [build with ASan and UBSan]))
AS_IF([test "$enable_sanitizers" = yes],
  [AC_SUBST([SANITIZER_CFLAGS], ["-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"])])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
