// RUN: planish-opt %s recognize-composites | FileCheck %s
!rows = !graph.tensor<[s0, 8] float32>
!each = !graph.tensor<[s0] float32>

// CHECK: %[[X:.*]] = graph.input 0
%x = graph.input 0 : !rows
%count = graph.splat(8.0) : !each
%epsilon = graph.splat(0.5) : !each

// CHECK-NOT: graph.reduce
// CHECK: %[[NORM:.*]] = graph.normalize %[[X]] {centered, epsilon = 5.0{{.*}}}
// CHECK-NEXT: graph.output 0, %[[NORM]]
%sum = graph.reduce sum %x : !rows -> !each
%mean = graph.map div %sum, %count : (!each, !each) -> !each
%means = graph.view %mean <[i0]> : !each -> !rows
%centered = graph.map sub %x, %means : (!rows, !rows) -> !rows
%squares = graph.map mul %centered, %centered : (!rows, !rows) -> !rows
%total = graph.reduce sum %squares : !rows -> !each
%variance = graph.map div %total, %count : (!each, !each) -> !each
%safe = graph.map add %variance, %epsilon : (!each, !each) -> !each
%deviation = graph.map sqrt %safe : (!each) -> !each
%deviations = graph.view %deviation <[i0]> : !each -> !rows
%norm = graph.map div %centered, %deviations : (!rows, !rows) -> !rows
graph.output 0, %norm : !rows

// CHECK-NEXT: %[[SOFTMAX:.*]] = graph.softmax %[[X]]
// CHECK-NEXT: graph.output 1, %[[SOFTMAX]]
%highest = graph.reduce maximum %x : !rows -> !each
%shifts = graph.view %highest <[i0]> : !each -> !rows
%shifted = graph.map sub %x, %shifts : (!rows, !rows) -> !rows
%weights = graph.map exp %shifted : (!rows) -> !rows
%weight = graph.reduce sum %weights : !rows -> !each
%divisors = graph.view %weight <[i0]> : !each -> !rows
%softmax = graph.map div %weights, %divisors : (!rows, !rows) -> !rows
graph.output 1, %softmax : !rows

// Without the shift it overflows where a softmax does not, so it stays.
// CHECK-NOT: graph.softmax
// CHECK: graph.map div
// CHECK-NEXT: graph.output 2
%raw = graph.map exp %x : (!rows) -> !rows
%rawSum = graph.reduce sum %raw : !rows -> !each
%rawSums = graph.view %rawSum <[i0]> : !each -> !rows
%ratio = graph.map div %raw, %rawSums : (!rows, !rows) -> !rows
graph.output 2, %ratio : !rows
