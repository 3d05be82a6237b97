<View>
  <Text name="shown" value="$sample" />
  <Choices name="label" toName="shown">
    <Choice value="c0" />
    <Choice value="c1" />
    <Choice value="c2" />
    <Choice value="skip" />
  </Choices>
</View>
