#include <gmock/gmock.h>

#include "tests/cpp/support/fixture.h"

namespace detfuse::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class Plans : public Fixture {
 protected:
  Plan of_a_gather() {
    const Value table = input(floats({2}, {1, 2}));
    const Value rows = input(longs({3}, {1, 0, 1}));
    graph.set_origin({{"folder/<b>.cpp", 7, "detect"}});
    return explain({exp(index_select(table, 0, rows))});
  }
};

TEST_F(Plans, TextHasEachKernelsLineAndAccesses) {
  EXPECT_THAT(of_a_gather().to_string(),
              AllOf(HasSubstr("<b>.cpp:7"), HasSubstr("guarded"), HasSubstr("proved"),
                    HasSubstr("run-time bounds checks:")));
}

TEST_F(Plans, APictureAndATableShowGuardsAndKeepNamesAsText) {
  const Plan plan = of_a_gather();
  for (const std::string& markup : {plan.to_dot(), plan.to_html()}) {
    EXPECT_THAT(markup, AllOf(HasSubstr("&lt;b&gt;.cpp:7"), Not(HasSubstr("<b>.cpp")),
                              HasSubstr("guarded"), HasSubstr(plan.kernels.at(0).name)));
  }
}

}  // namespace
}  // namespace detfuse::test
