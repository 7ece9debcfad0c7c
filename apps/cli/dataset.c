#include "cli/dataset.h"

const flag_group dataset_flags = {
    "The dataset",
    (const flag[]){
        {"episodes", "LIST", "only these, as in 0,4,10-19 or [0,1,2]; 10:20 leaves out 20; may be repeated",
         .numbers = true},
        {"map", "DATASET_KEY=POLICY_KEY",
         "take a camera, the state or the action from this key of the dataset; may be repeated"},
        {0},
    },
};
