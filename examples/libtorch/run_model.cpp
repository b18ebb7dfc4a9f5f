// Runs a model that holds detfuse's ops, with libtorch and no Python:
//
//   run_model MODEL INPUTS OUTPUTS [INPUTS OUTPUTS]...
//
// MODEL is an AOTInductor package (.pt2) or a TorchScript module. Each of the other files is a
// tuple of tensors, as `torch.save` writes it. Nothing here names detfuse: linking to
// detfuse::torch registers its ops.

#include <c10/core/InferenceMode.h>
#include <torch/csrc/inductor/aoti_package/model_package_loader.h>
#include <torch/csrc/jit/serialization/import.h>
#include <torch/csrc/jit/serialization/pickle.h>

#include <fstream>
#include <functional>
#include <iostream>
#include <iterator>
#include <memory>
#include <string>
#include <vector>

namespace {

using Tensors = std::vector<at::Tensor>;
using Model = std::function<Tensors(const Tensors&)>;

Tensors tensors_in(const c10::IValue& value) {
  if (value.isTensor()) return {value.toTensor()};
  Tensors tensors;
  for (const c10::IValue& item : value.toTupleRef().elements()) tensors.push_back(item.toTensor());
  return tensors;
}

Model load(const std::string& path) {
  if (path.ends_with(".pt2")) {
    const auto package = std::make_shared<torch::inductor::AOTIModelPackageLoader>(path);
    return [package](const Tensors& inputs) { return package->run(inputs); };
  }
  return [module = torch::jit::load(path)](const Tensors& inputs) mutable {
    return tensors_in(module.forward({inputs.begin(), inputs.end()}));
  };
}

Tensors read(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path);
  return tensors_in(torch::jit::pickle_load({std::istreambuf_iterator<char>(file), {}}));
}

void write(const std::string& path, const Tensors& tensors) {
  const std::vector<c10::IValue> items(tensors.begin(), tensors.end());
  const std::vector<char> bytes = torch::jit::pickle_save(c10::ivalue::Tuple::create(items));
  std::ofstream file(path, std::ios::binary);
  file.write(bytes.data(), std::ssize(bytes)).flush();
  if (!file) throw std::runtime_error("cannot write " + path);
}

}  // namespace

int main(int count, char** words) {
  if (count < 4 || count % 2 != 0) {
    std::cerr << "usage: run_model MODEL INPUTS OUTPUTS [INPUTS OUTPUTS]...\n";
    return 2;
  }
  try {
    const c10::InferenceMode no_gradients;
    const Model model = load(words[1]);
    for (int i = 2; i < count; i += 2) {
      const Tensors outputs = model(read(words[i]));
      write(words[i + 1], outputs);
      std::cout << words[i] << ':';
      for (const at::Tensor& output : outputs) std::cout << ' ' << output.sizes();
      std::cout << '\n';
    }
  } catch (const std::exception& error) {
    std::cerr << "run_model: " << error.what() << '\n';
    return 1;
  }
}
