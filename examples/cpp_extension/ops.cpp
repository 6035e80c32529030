// Three CompositeImplicitAutograd operators with a fault each, and their repairs.
#include <ATen/TensorSubclassLikeUtils.h>
#include <ATen/core/Tensor.h>
#include <torch/library.h>

namespace composites {

at::Tensor gate(const at::Tensor& x, const at::Tensor& weight) {
  return x.add(1).mul_(weight).neg();
}

// It asks about the tensor that is written, when the danger is in the one that is read.
at::Tensor guarded_gate(const at::Tensor& x, const at::Tensor& weight) {
  auto shifted = x.add(1);
  return (at::isTensorSubclassLike(x) ? shifted.mul(weight) : shifted.mul_(weight)).neg();
}

at::Tensor repaired_gate(const at::Tensor& x, const at::Tensor& weight) {
  auto shifted = x.add(1);
  return (at::isTensorSubclassLike(weight) ? shifted.mul(weight) : shifted.mul_(weight)).neg();
}

at::Tensor scale_by_first(const at::Tensor& x, const at::Tensor& weight) {
  return x.mul(*weight.data_ptr<float>());
}

at::Tensor repaired_scale_by_first(const at::Tensor& x, const at::Tensor& weight) {
  return x.mul(weight.select(0, 0));
}

// An operator defined with a function, and no dispatch key, is CompositeImplicitAutograd.
TORCH_LIBRARY(composites, library) {
  library.def("gate(Tensor x, Tensor weight) -> Tensor", gate);
  library.def("guarded_gate(Tensor x, Tensor weight) -> Tensor", guarded_gate);
  library.def("repaired_gate(Tensor x, Tensor weight) -> Tensor", repaired_gate);
  library.def("scale_by_first(Tensor x, Tensor weight) -> Tensor", scale_by_first);
  library.def("repaired_scale_by_first(Tensor x, Tensor weight) -> Tensor", repaired_scale_by_first);
}

}  // namespace composites
